//! Chooses the services with which glibc looks up names, in place of `/etc/nsswitch.conf`.

use std::ffi::CStr;

/// Has this process use only `services` for `database`. Both are written as in nsswitch.conf(5).
#[cfg(target_env = "gnu")]
pub(crate) fn configure_lookup(database: &CStr, services: &CStr) {
    use std::ffi::{c_char, c_int};

    // Declared in <nss.h>.
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: glibc parses the strings into memory of its own, and keeps neither. It never frees the
    // list that it replaces, so a look-up on another thread goes on safely with that one.
    unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
}

/// Other C libraries load no modules, so there is nothing to choose.
#[cfg(not(target_env = "gnu"))]
pub(crate) fn configure_lookup(_: &CStr, _: &CStr) {}
