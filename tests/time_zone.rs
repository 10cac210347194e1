//! The user's time zone in a cell.

use std::fs;

use crate::support::{Launch, Project};

/// Prints `TZ`, and the local hour at which 1970 began.
const SHOW: &str = "echo ${TZ-unset} $(printf '%(%H)T' 0)";
const TOKYO: &str = "/usr/share/zoneinfo/Asia/Tokyo";
/// A zone in a database of the user's own, which no closure has.
const OWN_ZONE: &str = "Island/Harbour";

fn with_zones(rest: &str) -> Project {
    let project = Project::new();
    project.declare("bash date", rest);
    project.write(project.outside(&format!("zoneinfo/{OWN_ZONE}")), fs::read(TOKYO).unwrap());
    project
}

#[track_caller]
fn shown(project: &Project, tz: &str) -> String {
    let mut bash = project.bash_command(SHOW);
    bash.env("TZ", tz).env("TZDIR", project.outside("zoneinfo")).outcome().succeeds().text()
}

#[test]
fn every_form_of_the_callers_tz_arrives_and_leaves_the_digest_alone() {
    let project = with_zones("");
    let (digest, own_file) = (project.digest(), project.outside(&format!("zoneinfo/{OWN_ZONE}")));
    project.write("no-zone", "secret\n");
    for (tz, expected) in [
        ("Asia/Tokyo", "Asia/Tokyo 09"),
        (":Asia/Tokyo", "Asia/Tokyo 09"),
        (TOKYO, "Asia/Tokyo 09"),
        ("<+03>-3", "<+03>-3 03"),
        (OWN_ZONE, "JST-9 09"),
        (&own_file, "JST-9 09"),
        (project.path("no-zone").to_str().unwrap(), "unset 00"),
        ("Etc/UTC", "unset 00"),
        ("", "unset 00"),
    ] {
        assert_eq!(shown(&project, tz), expected, "TZ={tz}");
    }
    let mut build = project.command("build");
    assert_eq!(build.env("TZ", "Asia/Tokyo").outcome().succeeds().text(), digest);
}

#[test]
fn the_manifests_own_wins_and_a_passed_one_is_translated() {
    assert_eq!(shown(&with_zones("[env]\nset = { TZ = 'XXX-2' }"), "Asia/Tokyo"), "XXX-2 02");
    assert_eq!(shown(&with_zones("[env]\npass = ['TZ']"), OWN_ZONE), "JST-9 09");
}

#[test]
fn a_zone_is_sought_where_the_cell_would_seek_it() {
    let links = format!("[files]\n'/opt/zones' = 'path:zones'\n'{TOKYO}' = '*'");
    let project = with_zones(&format!("{links}\n[env]\nset = {{ TZDIR = '/opt/zones' }}"));
    project.write("zones/Plain", fs::read(TOKYO).unwrap());
    project.link("zones/Linked", "/opt/zones/Plain");
    project.write(project.outside("zoneinfo/Asia/Tokyo"), fs::read(TOKYO).unwrap());
    for (tz, expected) in [("Plain", "Plain"), ("Linked", "Linked"), ("Asia/Tokyo", "JST-9")] {
        assert_eq!(shown(&project, tz), format!("{expected} 09"));
    }
}

#[test]
fn without_tz_it_is_the_machines() {
    let project = with_zones("");
    project.digest();
    for (making, expected) in [
        (format!("ln -s ..{TOKYO}"), "Asia/Tokyo 09"),
        (format!("cp {TOKYO}"), "JST-9 09"),
        ("ln -s /usr/share/zoneinfo/Etc/UTC".into(), "unset 00"),
        (":".into(), "unset 00"),
    ] {
        // The mount is in a private namespace, so the machine's own /etc is not touched.
        let script = format!("mount -t tmpfs none /etc; {making} /etc/localtime; exec \"$@\"");
        let mut unshare = project.program("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-ec", &script, "sh"]);
        unshare.arg(project.binary()).args(["run", "--trust", "--", "bash", "-c", SHOW]);
        assert_eq!(unshare.outcome().succeeds().text(), expected, "{making}");
    }
}

#[test]
fn an_exported_image_or_job_does_not_have_it() {
    let project = Project::new();
    project.declare("bash", "[env]\nset = { OTHER = 'Asia/Seoul' }");
    let export = |words: &str| {
        project.command(&format!("export --format {words}")).env("TZ", "XYZ-9").outcome()
    };
    let job = "kubernetes --image example.com/a --accept-loss workspace,workspace.exec -- bash";
    export(job).succeeds().shows("Asia/Seoul").omits("XYZ-9");
    export("oci -o image.tar").succeeds();
    let image = String::from_utf8_lossy(&fs::read(project.path("image.tar")).unwrap()).into_owned();
    assert!(image.contains("OTHER=Asia/Seoul") && !image.contains("XYZ-9"));
}
