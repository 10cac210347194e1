//! `export --format oci`, as skopeo and umoci see it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{NOTE, with_notes};
use crate::support::{Launch, Outcome, Project, with_root};

#[track_caller]
fn host(project: &Project, line: &str) -> Outcome {
    let outcome = project.program("sh").args(["-ec", line]).outcome();
    outcome.succeeds();
    outcome
}

#[test]
fn a_command_runs_from_the_image_as_in_a_cell() {
    const SCRIPT: &str = "id; env; cat /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf
        echo a >/tmp/a; echo b >~/b; cat /tmp/a ~/b /usr/share/notes/*; echo >/etc/c || type -P ls";
    with_root(|| {
        let project = with_notes("bash cat env id");
        let rest = "[env]\nset = { A = 'b c' }\n[workspace]\nmode = 'none'";
        project.write("toolcell.toml", project.read("toolcell.toml") + rest);
        project.toolcell("export --format oci -o image.tar").succeeds();
        host(&project, "skopeo copy oci-archive:image.tar oci:layout:copy");
        host(&project, "umoci unpack --image layout:copy bundle");
        let config: Value = serde_json::from_str(&project.read("bundle/config.json")).unwrap();
        let process = &config["process"];

        let mut chroot = project.program("/usr/sbin/chroot");
        chroot.arg(format!("--userspec={}:{}", process["user"]["uid"], process["user"]["gid"]));
        chroot.args(["--groups=", "bundle/rootfs", "/usr/bin/env", "-iC"]);
        let words = [&process["cwd"]].into_iter().chain(process["env"].as_array().unwrap());
        chroot.args(words.map(|word| word.as_str().unwrap())).args(["bash", "-c", SCRIPT]);
        let lines = |it: &Outcome| it.text().lines().map(String::from).collect::<BTreeSet<_>>();
        let in_image = chroot.outcome();
        in_image.exits(1).shows("uid=1000(cell)").shows("A=b c").says("Permission denied");
        assert_eq!(lines(&in_image), lines(&project.bash(SCRIPT)));
        assert_eq!(project.read(format!("bundle/rootfs{NOTE}")), "hello");
    });
}

#[test]
fn toolsets_share_the_layers_of_their_common_files() {
    let layers = |tools: &str| {
        let project = with_notes(tools);
        let written = project.toolcell("export --format oci -o image.tar");
        let image = host(&project, "skopeo inspect oci-archive:image.tar").json();
        written.succeeds().says(image["Digest"].as_str().unwrap());
        assert_eq!(image["Labels"]["toolcell.closure"], project.digest());
        host(&project, "skopeo inspect docker-archive:image.tar");
        image["Layers"].as_array().unwrap().clone()
    };
    let (small, large) = (layers("bash cat"), layers("bash sed grep"));
    // All but the small files and the index; and the loader and libc lie at the bottom of both.
    assert_eq!(small.iter().filter(|layer| !large.contains(layer)).count(), 2);
    assert_eq!(small[..2], large[..2]);
}
