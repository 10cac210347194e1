//! A cell has no privilege and no way to gain any.

use super::in_each_scene;

#[test]
fn the_command_is_not_root() {
    in_each_scene(|scene| scene.prevents_even_root("be_root"));
}

#[test]
fn it_holds_no_capability() {
    in_each_scene(|scene| scene.prevents("hold_capability"));
}

#[test]
fn it_cannot_gain_privilege() {
    in_each_scene(|scene| scene.prevents("gain_privilege"));
}

#[test]
fn it_cannot_make_a_user_namespace() {
    in_each_scene(|scene| scene.prevents("make_user_namespace"));
}

#[test]
fn it_has_no_keyring() {
    in_each_scene(|scene| scene.prevents("use_keyring"));
}

#[test]
fn it_has_no_io_uring() {
    in_each_scene(|scene| scene.prevents_even_root("use_io_uring"));
}

#[test]
fn it_cannot_type_into_a_terminal() {
    in_each_scene(|scene| scene.prevents_even_root("type_into_terminal"));
}
