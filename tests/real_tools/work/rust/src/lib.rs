/// What the build script worked out.
///
/// ```
/// assert_eq!(work::ANSWER, 42);
/// ```
pub const ANSWER: u32 = include!(concat!(env!("OUT_DIR"), "/answer.rs"));

#[test]
fn the_build_script_ran() {
    assert_eq!(ANSWER, 42);
}

#[test]
fn the_macro_ran() {
    assert_eq!(twice::twice!(21), ANSWER);
}
