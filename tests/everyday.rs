//! Everyday tools work from one `init` line, on every base. `tests/run --full` runs these.

mod table;

use self::table::Row;
use crate::real_tools::Audit;
use crate::support::{Launch, Project, User};

fn assert_works(row: &Row) {
    println!("{}", row.init().join(" "));
    let project = Project::new().reaching_conda().sharing_downloads();
    project.program("bash").args(["-ec", row.text("setup")]).outcome().succeeds();
    // A download may outlast the patience that `outcome` has.
    let init = project.command("").args(row.init()).output().unwrap();
    assert!(init.status.success(), "{}", String::from_utf8_lossy(&init.stderr));
    project.write("toolcell.toml", project.read("toolcell.toml") + row.policy());
    let work = project.bash(&format!("set -eo pipefail; W=$PWD; cd /tmp\n{}", row.text("work")));
    assert_eq!(work.succeeds().text(), row.text("prints").trim_end(), "{work}");
    Audit::of(&project.closure(), &project.read("toolcell.lock"));
}

fn all_work_on(base: &str) {
    let mut rows = Row::all();
    rows.retain(|row| row.text("base") == base && row.has("work"));
    assert!(rows.len() > 10);
    rows.iter().for_each(assert_works);
}

#[test]
fn on_the_host() {
    all_work_on("host");
}

#[test]
fn on_apt() {
    all_work_on("apt:bookworm");
}

#[test]
fn on_conda() {
    all_work_on("conda");
}

#[test]
fn what_install_scripts_would_make_is_made_the_same_in_another_store() {
    let first = Project::new().sharing_downloads();
    let init = first.command("init --base apt:bookworm bash dot keytool php").output().unwrap();
    assert!(init.status.success(), "{}", String::from_utf8_lossy(&init.stderr));
    let lock = first.read("toolcell.lock");
    for origin in ["index:fonts:", "index:graphviz:", "toolcell:java-keystore"] {
        assert!(lock.contains(origin), "{origin}");
    }
    // In memory, folders list their files in another order.
    let mut second = first.checked_out_by(User::Current);
    let home = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::symlink(first.cache(), home.path().join("cache")).unwrap();
    second.set("TOOLCELL_HOME", home.path());
    second.rebuilds(&first);

    let script = r#"dot -Tsvg <<< 'digraph { a -> b }'; echo $HOME/.cache/*
        keytool -list -cacerts -storepass changeit; php -r 'var_dump(ctype_digit("1"));'"#;
    let work = first.bash(script);
    work.succeeds()
        .shows("<svg")
        .shows("/.cache/*\n")
        .shows("trustedCertEntry")
        .shows("bool(true)");
}
