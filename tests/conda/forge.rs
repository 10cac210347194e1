//! The real conda-forge.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::support::{Launch, Outcome, Project, User, with_root};

/// Uses all three tools, and the parts of Python that need libraries or data.
const WORK: &str = r#"
import datetime, lzma, os, shutil, sqlite3, ssl, subprocess, zoneinfo
def run(line): return subprocess.check_output(line.split(), text=True).strip()
os.mkdir("repo"); os.chdir("repo")
print("grüße", file=open("note", "w"))
run("git init -q -b main"); run("git add note")
run("git -c user.name=A -c user.email=a@example.com commit -qm first")
print(run("git log --format=%s"), run("rg gr..e note"))
print(*sqlite3.connect(":memory:").execute("select 6 * 7").fetchone())
print(datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")).hour)
print(len(ssl.create_default_context().get_ca_certs()) > 50, lzma.decompress(lzma.compress(b"xz")))
print([name for name in ("git", "openssl", "perl", "sh") if shutil.which(name)])
"#;
const RESULT: &str = "first grüße\n42\n9\nTrue b'xz'\n['git']\n";

/// Makes the folder `$1` the root, as `switch_root` does: under a plain `chroot` the kernel
/// refuses user namespaces. Then runs the rest as the user `$2`.
const ENTER: &str = r#"mount --bind "$1" "$1"; cd "$1"; mkdir -p dev proc
    mount --rbind /dev dev; mount -t proc proc proc; mount --move . /
    exec chroot --userspec "$2:$2" . "${@:3}""#;

fn project() -> Project {
    Project::new().reaching_conda().sharing_downloads()
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn another_user_and_a_bare_root_get_the_same_closure_from_the_lock() {
    with_root(|| {
        let first = Project::new().reaching_conda();
        first.toolcell("init --base conda python3 git rg").succeeds();
        let second = first.checked_out_by(User::Ordinary).reaching_conda();
        second.rebuilds(&first);
        second.cell(["python3", "-c", WORK]).succeeds().prints(RESULT);

        // It holds toolcell, the project and the archives: no libc, no shell, no /etc.
        let bare = Project::owned_by(User::Ordinary);
        for file in ["toolcell.toml", "toolcell.lock"] {
            bare.write(Path::new("project").join(file), first.read(file));
        }
        bare.write("work/work.py", WORK);
        fs::create_dir_all(bare.path("own/cache")).unwrap();
        fs::rename(second.cache().join("downloads"), bare.path("own/cache/downloads")).unwrap();
        fs::rename(bare.binary(), bare.path("toolcell")).unwrap();
        let toolcell = |words: &str| -> Outcome {
            let mut enter = bare.program_as(User::Current, "unshare");
            enter.env("PATH", "/usr/sbin:/usr/bin").env("TOOLCELL_HOME", "/own");
            enter.args(["--mount", "bash", "-ec", ENTER, "enter"]).arg(&bare.workspace);
            enter.args([&User::Ordinary.uid().to_string(), "/toolcell"]);
            enter.args("--offline -m /project/toolcell.toml -w /work".split(' '));
            enter.args(words.split(' ')).outcome()
        };
        assert_eq!(toolcell("build --locked").succeeds().text(), first.digest());
        toolcell("run --locked --trust -- python3 /work/work.py").succeeds().prints(RESULT);
    });
}

#[test]
fn python_git_and_rg_are_all_that_there_is() {
    let project = project();
    project.toolcell("init --base conda python3 git rg").succeeds();
    let closure = project.closure();
    let expected = ["git", "python3", "rg"].map(String::from).into();
    assert_eq!(names_in(&closure.join("opt/toolcell/bin")), expected);
    for entry in WalkDir::new(&closure) {
        let name = entry.unwrap().file_name().to_string_lossy().into_owned();
        assert!(!["perl", "openssl", "curl", "pip"].contains(&name.as_str()), "{name} is there");
    }
    let lock = project.read("toolcell.lock");
    let origins: Vec<_> = lock.lines().filter_map(|line| line.strip_prefix("origin = ")).collect();
    assert!(
        origins.len() > 10
            && origins
                .iter()
                .all(|origin| origin.starts_with("\"conda:") || origin.starts_with("\"toolcell:")),
        "{origins:?}"
    );
    assert!(!lock.contains("://"), "{lock}");

    project.write("bytecode.py", include_str!("../real_tools/work/python/bytecode.py"));
    let imports = project.cell(["python3", "bytecode.py"]);
    imports.succeeds().prints("compiled on import: []\nunlike their source: []\n");
}

#[test]
fn conda_tools_join_the_host_base() {
    let project = project();
    project.toolcell("init --base host bash").succeeds();
    project.toolcell("add conda:ripgrep conda:jq").succeeds();
    assert!(project.read("toolcell.toml").contains("rg = \"conda:ripgrep\""));
    project.bash("jq -n '6 * 7' | rg '^4'").succeeds().prints("42\n");
    project.toolcell("why libc.so.6").succeeds().shows("host:");
    project.toolcell("why rg").succeeds().shows("conda:ripgrep@");
}

#[test]
fn one_machine_locks_both_platforms() {
    let (alone, both) = (project(), project());
    alone.write("toolcell.toml", "base = 'conda'\n[tools]\npython3 = '*'\nsed = '*'");
    both.write(
        "toolcell.toml",
        format!("platforms = ['x86_64', 'aarch64']\n{}", alone.read("toolcell.toml")),
    );
    assert_eq!(both.digest(), alone.digest());
    both.toolcell("lock --check").succeeds();

    let lock = both.read("toolcell.lock");
    for (platform, own, foreign) in
        [("x86_64", "x86-64.so", "aarch64"), ("aarch64", "aarch64.so", "linux-64")]
    {
        let tables = lock.split("\n[[platforms.").filter(|table| table.starts_with(platform));
        let tables: String = tables.map(|table| table.split("\n[").next().unwrap()).collect();
        assert!(tables.contains(own) && tables.contains("bin/sed"), "{tables}");
        assert!(!tables.contains(foreign), "{tables}");
    }
    alone.write("toolcell.toml", both.read("toolcell.toml"));
    alone.toolcell("lock --check").exits(1).says("no pins for");
}

#[test]
fn learn_finds_a_tool_and_a_library_in_packages_of_other_names() {
    let project = project();
    let source = "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libuv.so.1\", 2); }";
    project.compile("late", source, &[]);
    project.write("toolcell.toml", "base = 'conda'\n[tools]\nbash = '*'\nlate = 'path:late'");
    let mut learn = project.command("learn --trust -- bash -c");
    let outcome = learn.arg("echo a | wc -l >count && late").outcome();
    outcome.succeeds().prints("[tools]\nwc = \"*\"\n\n[libraries]\n\"libuv.so.1\" = \"*\"\n");
    assert_eq!(project.read("count"), "1\n");
}

#[test]
fn c_builds_with_cmake_from_one_line() {
    let project = project();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(a)\nadd_executable(hello a.c)",
    );
    project.write("a.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }");
    project.toolcell("init --base conda preset:c cmake").succeeds();
    let script = "cmake -B /tmp/b >&2 && cmake --build /tmp/b >&2 && /tmp/b/hello";
    project.command("run -- bash -c").arg(script).outcome().succeeds().prints("hello\n");
}

#[test]
fn pure_python_packages_follow_the_declared_python() {
    let project = project();
    project.write(
        "test_a.py",
        "import six, socket\ndef test_a(): assert socket.getservbyname('ssh') == 22",
    );
    project.toolcell("init --base conda pytest conda:six").succeeds().says("added python3");
    assert!(project.read("toolcell.toml").contains("[libraries]\nsix = \"conda:six\""));
    project.toolcell("run -- pytest").succeeds().shows("1 passed");
    project.toolcell("add python3=conda:python@3.12").succeeds();
    project.toolcell("run -- pytest").succeeds().shows("Python 3.12").shows("1 passed");
    let other = project.checked_out_by(User::Current).reaching_conda().sharing_downloads();
    other.rebuilds(&project);
}
