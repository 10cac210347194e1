//! The processors' part of `/sys`.

use std::fs;

use crate::support::{Launch, Project, as_each_user};

const CPU: &str = "/sys/devices/system/cpu";

#[test]
fn it_reads_as_on_the_host_and_is_all_of_sys() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.declare("bash cat", "");
        for name in ["online", "possible", "cpu0/topology/thread_siblings_list"] {
            let file = format!("{CPU}/{name}");
            project.cell(["cat", &file]).succeeds().prints(&fs::read_to_string(&file).unwrap());
        }
        let listed = project.bash("echo /sys/* /sys/*/* /sys/*/*/*");
        listed.succeeds().prints(&format!("/sys/devices /sys/devices/system {CPU}\n"));
    });
}

#[test]
fn it_is_read_only() {
    let project = Project::with_tools("bash cat");
    let mounts = project.cell(["cat", "/proc/self/mounts"]).succeeds().text();
    assert!(mounts.contains(&format!(" {CPU} sysfs ro,nosuid,nodev,noexec")), "{mounts}");
    project.bash(&format!("test -w /tmp && test -r {CPU}/uevent")).succeeds();
    project.bash(&format!("test -w {CPU}/uevent")).exits(1);
}

#[test]
fn a_cell_starts_on_a_host_without_it() {
    let project = Project::with_tools("bash");
    for (change, code) in [(":", 0), ("mount -t tmpfs none /sys", 1)] {
        let mut unshare = project.program("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-ec"]);
        unshare.args([&format!("{change}; exec \"$@\""), "sh"]).arg(project.binary());
        unshare.args(["run", "--trust", "--", "bash", "-c", &format!("echo ran; test -e {CPU}")]);
        unshare.outcome().exits(code).prints("ran\n");
    }
}

#[test]
fn it_gives_way_to_a_mount_and_stays_beside_one() {
    let project = Project::new();
    project.write("shelf/book", "book");
    let inside = format!("{CPU}/cpu0");
    for (target, code) in [("/sys", 1), (CPU, 1), (&inside, 1), ("/sys/devices/other", 0)] {
        project.declare("bash cat", &format!("[mounts]\n'{target}' = {{ from = 'shelf' }}"));
        let script = format!("cat {target}/book; test -e {CPU}/online");
        project.bash(&script).exits(code).prints("book");
    }
}
