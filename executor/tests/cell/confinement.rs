//! What the mounts alone would not stop.

use std::os::unix::net::UnixListener;

use nix::errno::Errno;
use toolcell_executor::Gap;

use crate::scene::{FOLDER_REFUSED, Scene, serve_as_launcher};

#[test]
fn only_exec_lets_written_files_be_code() {
    let mut scene = Scene::new(&[]);
    let scratch = ["map /tmp/a", "map /var/tmp/a", "map /dev/shm/a", "map /home/cell/a"];
    scene.denies(Errno::EPERM, &scratch);
    scene.denies(Errno::ENOSYS, &["map-memory"]);
    scene.spec.scratch_exec = true;
    scene.allows(&scratch);
    scene.allows(&["map-memory"]);

    scene.denies(Errno::EPERM, &["map a"]);
    scene.spec.mounts[0].exec = true;
    scene.allows(&["map a"]);
}

#[test]
fn the_command_starts_with_nothing() {
    let status = Scene::new(&[]).ask("print /proc/self/status").unwrap();
    for field in ["SigBlk", "SigIgn", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert!(status.contains(&format!("{field}:\t0000000000000000\n")), "{field}: {status}");
    }
    for line in ["Uid:\t1000\t", "Gid:\t1000\t", "NoNewPrivs:\t1\n", "Seccomp:\t2\n"] {
        assert!(status.contains(line), "{line}: {status}");
    }
}

#[test]
fn pid_1_and_its_descriptors_are_out_of_reach() {
    let scene = Scene::new(&[]);
    scene.allows(&["print /proc/self/cmdline", "readlink /proc/self/fd/2"]);
    scene.denies(Errno::ENOENT, &["readlink /proc/self/fd/3"]);
    // Which of the two depends on what the kernel has cached.
    assert!(matches!(scene.ask("print /proc/1/cmdline"), Err(Errno::ENOENT | Errno::EPERM)));
}

#[test]
fn owning_the_hosts_files_is_no_use() {
    let scene = Scene::new(&["ws/file"]);
    scene.allows(&["chmod file 755", "writable file"]);
    scene.denies(Errno::EPERM, &["chmod file 4755"]);
    assert!(scene.unconfined("chmod file 4755").status().unwrap().success());
    // The mode is the one that it has already.
    scene.denies(Errno::EROFS, &["chmod /dev/null 666"]);
    assert!(scene.ask("chmod /dev/stdin 666").is_err());
    assert!(scene.ask("writable /proc/sys/vm/swappiness").is_err());
    assert!(scene.ask("writable /proc/self/mem").is_err());
    assert!(scene.unconfined("writable /proc/self/mem").status().unwrap().success());
}

#[test]
fn a_host_socket_is_out_of_reach_or_reported() {
    let scene = Scene::new(&[]);
    let _listener = UnixListener::bind(scene.path("ws/host")).unwrap();
    assert!(scene.unconfined("connect host").status().unwrap().success());
    let reported = scene.plan("exit").gaps().contains(&Gap::HostSockets);
    assert_eq!(scene.ask("connect host").err(), (!reported).then_some(Errno::EACCES));
    scene.allows(&["serve /tmp/own", "serve /home/cell/own", "serve own"]);
}

#[test]
fn a_stream_reopens_only_as_it_was_given_or_that_is_reported() {
    serve_as_launcher();
    let scene = Scene::new(&["input"]);
    let code = |mut command: std::process::Command| {
        command.stdin(scene.open("input")).status().unwrap().code().unwrap()
    };
    assert_eq!(code(scene.unconfined("write /dev/stdin")), 0);
    assert_eq!(code(scene.launcher("print /dev/stdin")), 0);
    let reported = scene.plan("exit").gaps().contains(&Gap::ReopenStreams);
    assert_eq!(code(scene.launcher("write /dev/stdin")), if reported { 0 } else { libc::EACCES });

    let log = std::fs::File::create(scene.path("log")).unwrap();
    assert!(scene.launcher("write /dev/stderr").stderr(log).status().unwrap().success());
    assert_eq!(std::fs::read(scene.path("log")).unwrap(), b"x");
}

#[test]
fn a_folder_as_a_stream_is_refused() {
    serve_as_launcher();
    let scene = Scene::new(&["file"]);
    let code = |name| scene.launcher("exit 0").stdin(scene.open(name)).status().unwrap().code();
    assert_eq!(code("file"), Some(0));
    assert_eq!(code("ws"), Some(FOLDER_REFUSED));
}
