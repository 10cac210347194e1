//! `[env]`, and what every cell starts with.

use std::collections::BTreeMap;

use crate::support::{Launch, Project};

/// The environment of a cell with the given `[env]`, when its caller has `variables`.
fn environment(table: &str, variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    let project = Project::new();
    project.declare("env", &format!("[env]\n{table}"));
    let outcome = project.command("run --trust -- env").envs(variables.iter().copied()).outcome();
    let text = outcome.succeeds().text();
    let pairs = text.lines().map(|line| line.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
fn by_default_it_has_five_variables() {
    let caller = [("TERM", "vt100"), ("LANG", "de_DE"), ("TZ", "UTC"), ("API_TOKEN", "secret")];
    let found = environment("", &caller);
    let expected = [
        ("HOME", "/home/cell"),
        ("LANG", "C.UTF-8"),
        ("PATH", "/opt/toolcell/bin"),
        ("TERM", "vt100"),
        ("USER", "cell"),
    ];
    assert_eq!(found, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}

#[test]
fn pass_takes_names_and_patterns() {
    let caller = [("CI", "1"), ("CIRCLE", "2"), ("LC_TIME", "3"), ("MY_LC_TIME", "4")];
    let found = environment("pass = ['CI', 'LC_*', 'UNSET']", &caller);
    assert_eq!(found["CI"], "1");
    assert_eq!(found["LC_TIME"], "3");
    for name in ["CIRCLE", "MY_LC_TIME", "UNSET"] {
        assert!(!found.contains_key(name), "{found:?}");
    }
}

#[test]
fn set_beats_pass_and_the_defaults() {
    let found = environment("pass = ['A']\nset = { A = 'x=$y', LANG = 'C' }", &[("A", "caller's")]);
    assert_eq!(found["A"], "x=$y");
    assert_eq!(found["LANG"], "C");
}

#[test]
fn a_passed_utf8_locale_that_the_closure_lacks_becomes_c_utf8() {
    let caller = [
        ("LANG", "de_DE.utf8@euro"),
        ("LC_ALL", "en_US.UTF-8"),
        ("LC_CTYPE", "UTF-8"),
        ("LC_NAME", "de_DE.ISO-8859-1"),
        ("LC_TIME", "en_GB.UTF-8"),
        ("OTHER", "en_US.UTF-8"),
    ];
    let table = "pass = ['LANG', 'LC_*', 'OTHER']\nset = { LC_TIME = 'en_GB.UTF-8' }";
    let found = environment(table, &caller);
    assert_eq!(
        caller.map(|(name, _)| &found[name]),
        ["C.UTF-8", "C.UTF-8", "C.UTF-8", "de_DE.ISO-8859-1", "en_GB.UTF-8", "en_US.UTF-8"]
    );
}

#[test]
fn a_passed_locale_that_the_closure_has_stays() {
    let project = Project::new();
    project.write("usr/lib/locale/.keep", "");
    let compile = "localedef --no-archive -i C -f UTF-8 ./folder
                   cp -r folder yy_YY.UTF-8; localedef --prefix . --add-to-archive yy_YY.UTF-8";
    project.program("sh").args(["-ec", compile]).outcome().succeeds();
    let files = "[files]\n'/usr/lib/locale/xx_XX.utf8' = 'path:folder'
                 '/usr/lib/locale/locale-archive' = 'path:usr/lib/locale/locale-archive'";
    project.declare("bash wc", &format!("{files}\n[env]\npass = ['LC_ALL']"));
    for (passed, expected) in
        [("xx_XX.UTF-8", "xx_XX.UTF-8"), ("yy_YY.UTF-8", "yy_YY.UTF-8"), ("zz_ZZ.UTF-8", "C.UTF-8")]
    {
        let mut bash = project.bash_command("echo $LC_ALL $(printf ü | wc -m)");
        bash.env("LC_ALL", passed).outcome().succeeds().prints(&format!("{expected} 1\n"));
    }
}

#[test]
fn etc_describes_the_cells_user_and_not_the_hosts() {
    let project = Project::with_tools("id cat");
    project.cell(["id", "-u"]).succeeds().prints("1000\n");
    project.cell(["id", "-un"]).succeeds().prints("cell\n");
    project.cell(["cat", "/etc/passwd"]).succeeds().shows("/home/cell").omits("daemon");
    project.cell(["cat", "/etc/hosts"]).succeeds().shows("localhost");
}

#[test]
fn dev_is_minimal_and_works() {
    let project = Project::with_tools("bash head wc");
    let script = "for d in zero urandom null; do head -c 8 /dev/$d | wc -c; done; wc -c < <(echo)";
    project.bash(script).succeeds().prints("8\n8\n0\n1\n");
    project
        .bash("for d in /dev/*; do [[ -b $d ]] && echo $d; done; echo /dev/kms[g]")
        .prints("/dev/kms[g]\n");
}

#[test]
fn scratch_space_starts_empty_every_time() {
    let project = Project::with_tools("bash ls");
    let script = "for d in /tmp /dev/shm ~; do ls -A $d; : > $d/left || exit; done";
    project.bash(script).succeeds().prints("");
    project.bash(script).succeeds().prints("");
}

#[test]
fn every_namespace_is_its_own() {
    let project = Project::with_tools("readlink");
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let link = format!("/proc/self/ns/{kind}");
        let host = std::fs::read_link(&link).unwrap();
        project.cell(["readlink", &link]).succeeds().shows(kind).omits(host.to_str().unwrap());
    }
}
