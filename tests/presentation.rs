//! What people read: listings, progress, completions, man pages and the schema.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Launch, Outcome, Project};

#[test]
fn the_tree_tells_what_a_tool_costs_and_what_is_shared() {
    let project = Project::with_tools("cat jq");
    let tree = project.toolcell("ls --tree").succeeds().text();
    let line_of = |phrase| tree.lines().position(|line| line.contains(phrase)).unwrap();
    let order = ["  jq (", "libjq.so", "  cat (", "shared by cat, jq", "libc.so.6", "in all"];
    assert!(order.map(line_of).is_sorted(), "{tree}");
    assert_eq!(tree.matches("libc.so.6").count(), 1);

    let report = project.toolcell("ls --tree --json").succeeds().json();
    let parts = report["parts"].as_array().unwrap();
    let needing = |name| {
        &parts.iter().find(|part| part["path"].as_str().unwrap().contains(name)).unwrap()["needed_by"]
    };
    assert_eq!(*needing("libjq.so"), json!(["tools.jq"]));
    assert_eq!(*needing("libc.so.6"), json!(["tools.cat", "tools.jq"]));
    assert!(parts.iter().all(|part| part["needed_by"] != json!([])));
}

/// Runs a shell's `line` on a terminal of 60 columns, whose screen becomes standard output.
fn on_terminal(project: &Project, term: &str, line: &str) -> Outcome {
    let mut script = project.program("script");
    script.args(["--quiet", "--return", "--command", &format!("stty cols 60 rows 24; {line}")]);
    script.arg("/dev/null").env("TERM", term).env("TOOLCELL", project.binary());
    // With its input closed, `script` would type an end of file.
    script.start().wait().finish()
}

#[test]
fn long_work_draws_a_bar_on_a_terminal_and_takes_it_away() {
    let project = Project::new();
    project.declare("", "[files]\n'/data' = 'path:data'");
    let lock = "$TOOLCELL lock --update";
    // How much work is long depends on the machine.
    let screen = (10..18).find_map(|power| {
        for number in 0..1 << power {
            project.write(format!("data/{number}"), format!("{power} {number}"));
        }
        Some(on_terminal(&project, "xterm", lock).succeeds().text()).filter(|it| it.contains("] "))
    });
    let screen = screen.expect("a bar");
    let (drawn, left) = screen.rsplit_once("\u{1b}[2K").expect("an erased line");
    assert!(drawn.contains(" reading ") && !drawn.contains("wrote"), "{screen:?}");
    assert!(left.contains("wrote toolcell.lock") && !left.contains("reading"), "{screen:?}");

    for (term, line) in [("dumb", lock), ("xterm", &format!("{lock} 2>&1 | cat"))] {
        project.remove(project.home());
        on_terminal(&project, term, line).succeeds().omits("\u{1b}").omits("reading");
    }
}

#[test]
fn a_warm_run_draws_nothing() {
    let project = Project::new();
    project.toolcell("init echo").succeeds();
    project.digest();
    on_terminal(&project, "xterm", "$TOOLCELL run -- echo hello").succeeds().prints("hello\r\n");
}

fn with_completions(shell: &str, file: &str) -> Project {
    let project = Project::new();
    project.write(file, &project.toolcell(&format!("completions {shell}")).succeeds().stdout);
    project
}

#[test]
fn bash_completes() {
    let project = with_completions("bash", "script");
    let script = r#"source ./script
        complete_line() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _toolcell toolcell "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[@]}"
        }
        complete_line toolcell dif
        complete_line toolcell diff --si
        complete_line toolcell diff --format m"#;
    let outcome = project.program("bash").args(["-c", script]).outcome();
    outcome.succeeds().prints("diff\n--since\nmarkdown\n");
}

#[test]
fn fish_completes() {
    let project = with_completions("fish", "script");
    let script = "source script; complete -C 'toolcell dif'; complete -C 'toolcell diff --si'";
    let outcome = project.program("fish").args(["--no-config", "-c", script]).outcome();
    outcome.succeeds().shows("diff\tShow what").shows("--since\tCompare");
}

#[test]
fn zsh_completes() {
    let project = with_completions("zsh", "functions/_toolcell");
    project.write(
        project.outside("user/.zshrc"),
        "fpath=($PWD/functions $fpath); autoload compinit; compinit -u\n\
         toolcell() { echo \"got $*.\"; exit }; PS1='ready>'\n",
    );
    // Only the line editor completes, and it needs a terminal.
    let mut script = project.program("script");
    script
        .args(["--quiet", "--command", "zsh --no-globalrcs -i", "/dev/null"])
        .env("TERM", "xterm");
    let mut zsh = script.start();
    zsh.wait_for("ready>").send("toolcell dif\t--form\tm\t\n").wait();
    zsh.finish().shows("got diff --format").shows("markdown.");
}

#[test]
fn every_command_has_a_page_that_man_finds_and_accepts() {
    let project = Project::new();
    project.toolcell("man --dir pages/man1").succeeds();
    let help = project.toolcell("--help").text();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands = listed.filter_map(|line| line.split_whitespace().next());
    let mut pages: Vec<_> =
        commands.filter(|name| *name != "help").map(|name| format!("toolcell-{name}")).collect();
    pages.push("toolcell".into());
    assert_eq!(fs::read_dir(project.path("pages/man1")).unwrap().count(), pages.len());
    for page in pages {
        let mut man = project.program("man");
        man.env("MANPATH", project.path("pages")).env("LANG", "C.UTF-8");
        let outcome = man.args(["--warnings", &page]).outcome();
        outcome.succeeds().shows("SYNOPSIS").shows("--manifest").shows("toolcell manual");
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
    project.toolcell("man diff").succeeds().prints(&project.read("pages/man1/toolcell-diff.1"));
    project.toolcell("man dif").exits(2).says("did you mean `diff`?");
    project.toolcell("man --dir pages/man1/toolcell.1").exits(3).says("hint: ");
}

/// Prints `true` or `false` for each manifest, by the schema on standard input.
const VALIDATE: &str = "
import json, jsonschema, sys, tomllib
schema = json.load(sys.stdin)
validator = jsonschema.validators.validator_for(schema)
validator.check_schema(schema)
for path in sys.argv[1:]:
    print(json.dumps(validator(schema).is_valid(tomllib.load(open(path, 'rb')))))
";

#[track_caller]
fn is_valid(project: &Project, manifest: &Path) -> bool {
    let schema = project.toolcell("schema");
    let mut python = project.program("/usr/bin/python3");
    let mut python = python.args(["-c", VALIDATE]).arg(manifest).start();
    python.send(&schema.succeeds().stdout).finish().succeeds().json() == true
}

#[test]
fn the_schema_accepts_the_ready_toolsets() {
    let project = Project::new();
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../toolsets")).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|end| end == "toml")) {
        assert!(is_valid(&project, &file), "{}", file.display());
    }
}

#[test]
fn the_schema_and_the_loader_agree() {
    let project = Project::new();
    project.write("common.toml", "tools.tar = '*'");
    let everything = "description = 'All'\nextends = ['common.toml']\n\
        tools = { tar = false, own = 'path:own', awk = { from = '*', program = 'mawk' } }\n\
        libraries.'libz.so.1' = '*'\nfiles.'/data' = 'path:data'\n\
        workspace = { mode = 'read', exec = true }\nmounts.'/m' = { from = '~', mode = 'write' }\n\
        env = { pass = ['LC_*'], set.A = '1' }";
    for (text, is_good) in [
        (everything, true),
        ("tool.jq = '*'", false),
        ("tools.jq = true", false),
        ("tools.jq = 'latest'", false),
        ("tools.jq = { from = '*', programme = 'x' }", false),
        ("extends = 'common.toml'", false),
        ("workspace.mode = 'readonly'", false),
        ("mounts.'/m' = { mode = 'read' }", false),
        ("env.set.A = 1", false),
    ] {
        project.write("toolcell.toml", format!("base = 'host'\n{text}"));
        assert_eq!(is_valid(&project, "toolcell.toml".as_ref()), is_good, "{text}");
        // This loads the manifest, and looks for none of its tools.
        project.toolcell("diff toolcell.toml toolcell.toml").exits(if is_good { 0 } else { 3 });
    }
}
