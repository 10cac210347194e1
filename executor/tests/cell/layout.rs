//! What a cell sees, and where.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use toolcell_executor::Access;

use crate::scene::Scene;

#[test]
fn only_scratch_and_the_workspace_are_writable() {
    let scene = Scene::new(&["root/etc/app.conf"]);
    scene.allows(&["write a", "write /tmp/a", "write /var/tmp/a", "write /dev/shm/a"]);
    scene.allows(&["write /home/cell/a", "write /dev/null"]);
    scene.denies(Errno::EROFS, &["write /a", "write /usr/bin/a", "write /dev/a", "write /home/a"]);
    scene.denies(Errno::EROFS, &["write /etc/passwd", "write /etc/app.conf"]);
    scene.denies(Errno::ENOENT, &["print /tmp/a"]);
    assert!(scene.path("ws/a").exists());
}

#[test]
fn a_mount_may_be_anywhere() {
    let targets = "/tmp /tmp/a/b /opt/x /usr/src/x /usr/bin/x /home/cell /home/cell/x /home/me/x \
                   /etc/x /dev/shm/x /var /work/inner";
    for target in targets.split(' ') {
        let mut scene = Scene::new(&["data/file", "ws/inner/", "root/opt/tool/file"]);
        scene.mount("data", target, Access::Write);
        assert_eq!(scene.ask(&format!("print {target}/file")).unwrap(), "data/file");
        scene.allows(&[&format!("write {target}/new"), "print /opt/tool/file", "print /etc/group"]);
        assert!(scene.path("data/new").exists());
        assert_eq!(fs::read_dir(scene.path("root")).unwrap().count(), 3, "{target}");
    }
}

#[test]
fn names_may_hold_any_bytes() {
    let name = OsStr::from_bytes(b"a b\n\xff");
    let mut scene = Scene::new(&[]);
    fs::create_dir(scene.path(name)).unwrap();
    scene.spec.command.cwd = Path::new("/usr").join(name);
    scene.mount(name, scene.spec.command.cwd.clone(), Access::Write);
    scene.allows(&["write new"]);
    assert!(scene.path(name).join("new").exists());
}

#[test]
fn the_launchers_folder_cannot_be_the_commands() {
    let mut scene = Scene::new(&[]);
    scene.spec.command.cwd = "/proc/self/cwd".into();
    scene.allows(&["write work/new"]);
    assert!(scene.path("ws/new").exists());
}

#[test]
fn an_inner_mount_has_its_own_access() {
    let mut scene = Scene::new(&["ws/out/", "ws/file", "other"]);
    scene.spec.mounts[0].access = Access::Read;
    scene.mount("ws/out", "/work/out", Access::Write);
    scene.mount("other", "/work/file", Access::Read);
    scene.allows(&["write out/a"]);
    scene.denies(Errno::EROFS, &["write a", "write file"]);
    assert_eq!(scene.ask("print file").unwrap(), "other");
}

#[test]
fn the_root_merges_with_etc_and_scratch() {
    let scene = Scene::new(&["root/etc/hosts", "root/etc/ssl/ca", "root/tmp/tool/lib"]);
    assert_eq!(scene.ask("print /etc/hosts").unwrap(), "root/etc/hosts");
    assert!(scene.ask("print /etc/passwd").unwrap().contains("cell:x:1000:1000:"));
    scene.allows(&["print /etc/ssl/ca", "map /tmp/tool/lib", "write /tmp/a"]);
    scene.denies(Errno::EROFS, &["write /tmp/tool/lib"]);
}

#[test]
fn the_cell_is_a_machine_of_its_own() {
    let scene = Scene::new(&[]);
    assert_eq!(scene.ask("print /proc/sys/kernel/hostname").unwrap(), "toolcell\n");
    assert_eq!(scene.ask("pty").unwrap(), "/dev/pts/0\n");
    scene.allows(&["loopback", "print /dev/stdin", "write /dev/stdout", "write /dev/fd/2"]);
    scene.denies(Errno::ENOSPC, &["write /dev/full"]);
    let ours = fs::read_link("/proc/self/ns/net").unwrap();
    let theirs = scene.ask("readlink /proc/self/ns/net").unwrap();
    assert_ne!(Path::new(theirs.trim()), ours);
}
