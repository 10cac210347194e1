//! Protected and concealed paths.

use nix::errno::Errno;
use toolcell_executor::{Access, Cover};

use crate::scene::Scene;

#[test]
fn a_protected_path_cannot_be_changed_or_moved() {
    let mut scene = Scene::new(&["ws/a/b/file", "ws/a/hooks/x"]);
    scene.mount("ws/a", "/again", Access::Write);
    scene.protect(&["ws/a/b/file", "ws/a/hooks", "ws/absent"]);
    let writes = ["write a/b/file", "write /again/b/file", "write a/hooks/new", "remove a/hooks/x"];
    scene.denies(Errno::EROFS, &writes);
    scene.denies(Errno::EBUSY, &["remove a/b/file", "rename a/hooks h", "rename a/b b"]);
    scene.denies(Errno::EBUSY, &["rename /again/b /again/c", "rename a z"]);
    scene.denies(Errno::EXDEV, &["link a/b/file alias"]);
    scene.allows(&["print a/b/file", "write absent"]);

    scene.spec.protected.clear();
    scene.allows(&writes);
    scene.allows(&["link a/b/file alias", "remove a/b/file", "rename a/hooks h", "rename a z"]);
}

#[test]
fn files_move_freely_through_pinned_folders() {
    let mut scene = Scene::new(&["ws/scripts/deploy", "ws/scripts/a", "ws/.git/config"]);
    scene.protect(&["ws/scripts/deploy", "ws/.git/config"]);
    scene.allows(&["rename scripts/a b", "link b .git/c", "rename .git/c scripts/d"]);
}

#[test]
fn links_on_the_way_are_pinned_and_their_targets_protected() {
    let mut scene = Scene::new(&[
        "ws/.git/hooks -> ../tools/hooks",
        "ws/tools/hooks/x",
        "ws/.envrc -> hop",
        "ws/hop -> env",
        "ws/env",
        "ws/.vscode -> editor",
        "ws/editor/tasks",
        "ws/spare",
    ]);
    scene.protect(&["ws/.git/hooks", "ws/.envrc", "ws/.vscode/tasks"]);
    let writes = ["write .git/hooks/new", "write tools/hooks/x", "write env", "write editor/tasks"];
    let moves = [
        "remove .git/hooks",
        "rename spare .envrc",
        "remove hop",
        "remove .vscode",
        "rename tools t",
    ];
    scene.denies(Errno::EROFS, &writes);
    scene.denies(Errno::EBUSY, &moves);
    scene.allows(&["print .envrc", "write .vscode/other"]);

    scene.spec.protected.clear();
    scene.allows(&writes);
    scene.allows(&moves);
}

#[test]
fn a_concealed_folder_is_empty_and_stays_put() {
    let mut scene = Scene::new(&["ws/local/state/trust"]);
    scene.mount("", "/all", Access::Read);
    scene.spec.concealed = vec![scene.path("ws/local/state"), scene.path("root")];
    let reads = ["print local/state/trust", "print /all/ws/local/state/trust"];
    scene.denies(Errno::ENOENT, &reads);
    scene.denies(Errno::ENOENT, &["writable /all/root/usr"]);
    scene.denies(Errno::EROFS, &["write local/state/new"]);
    scene.denies(Errno::EBUSY, &["rename local/state s", "rename local l"]);

    scene.spec.concealed.clear();
    scene.allows(&reads);
    scene.allows(&["write local/state/new", "rename local/state s", "rename local l"]);
}

#[test]
fn only_a_writable_cover_may_vanish_before_the_cell_starts() {
    for (access, starts) in [(Access::Write, true), (Access::Read, false)] {
        let mut scene = Scene::new(&["ws/file", "own"]);
        let (path, source) = (scene.path("ws/file"), scene.path("own"));
        scene.spec.covers.push(Cover { path, source, access, exec: false });
        scene.allows(&["print file"]);
        std::fs::remove_file(scene.path("own")).unwrap();
        assert_eq!(scene.outcome("print file").is_ok(), starts);
    }
}
