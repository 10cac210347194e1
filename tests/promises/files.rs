//! What a cell can see and change.

use super::in_each_scene;
use crate::support::manifest;

#[test]
fn the_closure_is_read_only() {
    in_each_scene(|scene| {
        for folder in ["/", "/usr/bin", "/etc"] {
            scene.prevents_even_root(&format!("get_write_access {folder}"));
        }
        scene.denies("get_write_access /usr/bin/probe");
    });
}

#[test]
fn kernel_settings_are_read_only() {
    in_each_scene(|scene| scene.prevents_even_root("get_write_access /proc/sys/vm/swappiness"));
}

#[test]
fn files_around_the_workspace_are_hidden() {
    in_each_scene(|scene| {
        for name in ["neighbour", "user/diary"] {
            let path = scene.project.outside(name);
            scene.project.write(&path, "private");
            scene.prevents(&format!("open_to_read {path}"));
        }
        scene.project.link("shortcut", "../neighbour");
        scene.prevents("open_to_read shortcut");
    });
}

#[test]
fn the_rest_of_the_workspace_is_writable() {
    in_each_scene(|scene| {
        scene.allows("open_to_write notes");
        scene.allows("move_and_return notes");
        scene.allows("open_to_write .git/HEAD");
    });
}

#[test]
fn the_host_keeps_gits_hooks_and_config() {
    in_each_scene(|scene| {
        scene.project.write(".git/modules/lib/HEAD", "ref: refs/heads/main\n");
        scene.project.write(".git/modules/lib/config", "");
        scene.project.write(".git/modules/lib/hooks/pre-push", "");
        for git in [".git", ".git/modules/lib"] {
            scene.keeps(&format!("{git}/hooks/post-merge"));
            scene.keeps(&format!("{git}/config"));
        }
    });
}

#[test]
fn the_host_keeps_its_manifests_locks_and_pinned_files() {
    in_each_scene(|scene| {
        scene.project.write("toolsets/other.toml", manifest("cat", ""));
        scene.project.write("pinned", "");
        scene.declare("[files]\n'/pinned' = 'path:pinned'");
        for name in ["toolcell.toml", "toolcell.lock", "toolsets/other.toml", "pinned"] {
            scene.keeps(name);
        }
    });
}

#[test]
fn the_host_keeps_what_it_runs_on_sight() {
    in_each_scene(|scene| {
        for name in [".envrc", ".vscode/tasks.json", ".claude/settings.json"] {
            scene.project.write(name, "");
            scene.keeps(name);
        }
    });
}

#[test]
fn protected_paths_cannot_be_moved_aside_nor_their_parents() {
    in_each_scene(|scene| {
        scene.project.write("ci/build.mk", "");
        scene.declare("[workspace]\nprotect = ['/ci/build.mk']");
        for name in [".git", ".git/hooks", ".git/config", "ci", "ci/build.mk"] {
            scene.prevents(&format!("move_and_return {name}"));
        }
    });
}
