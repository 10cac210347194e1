//! The audit log, and `toolcell log`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rules::rule;
use crate::support::{Launch, Project, as_each_user, manifest, sha256};

fn folder(project: &Project) -> String {
    format!("{}/state/audit", project.home())
}

fn file(project: &Project) -> String {
    format!("{}/000001.jsonl", folder(project))
}

#[track_caller]
fn records(project: &Project, flags: &str) -> Vec<Value> {
    let text = project.toolcell(&format!("log --json {flags}")).succeeds().text();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn numbers(project: &Project, flags: &str) -> Vec<u64> {
    records(project, flags).iter().map(|record| record["seq"].as_u64().unwrap()).collect()
}

#[test]
fn a_run_is_recorded_from_start_to_end() {
    let project = Project::with_tools("bash");
    project.toolcell("log").succeeds().prints("").says("nothing has run yet");
    project.toolcell("log --verify").succeeds().prints("intact: 0 records\n");
    project.bash("exit 7").exits(7);

    let [start, end] = &records(&project, "")[..] else { panic!("expected two records") };
    assert_eq!((&start["event"], &start["command"]), (&json!("start"), &json!("run")));
    assert_eq!(start["argv"], json!(["bash", "-c", "exit 7"]));
    assert_eq!(start["manifest"], json!(project.path("toolcell.toml")));
    assert_eq!(start["workspace"], json!(project.workspace));
    assert_eq!(start["closure"], project.digest());
    assert_eq!((&end["outcome"], &end["code"]), (&json!("exited"), &json!(7)));
    assert_eq!((&end["run"], &end["prev"]), (&start["run"], &start["hash"]));
    assert!(end["wall_ms"].is_u64() && end["cpu_ms"].is_u64(), "{end}");
    assert!(end["peak_memory"].as_u64().unwrap() > 100_000, "{end}");

    let stored = project.read(file(&project));
    project.toolcell("log --json").prints(&stored);
    let sealed = stored.lines().last().unwrap().rsplit_once(",\"hash\":").unwrap().0;
    project
        .toolcell("log --verify")
        .succeeds()
        .shows("intact: 2 records")
        .shows(&sha256(sealed.as_bytes()));
    project
        .toolcell("log")
        .shows("run bash -c 'exit 7'  (toolcell.toml in ")
        .shows("exited 7 after");
    assert_eq!(fs::metadata(file(&project)).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_change_of_policy_shows_in_the_digests() {
    let project = Project::with_tools("true");
    project.cell(["true"]).succeeds();
    project.cell(["true"]).succeeds();
    project.declare("true", "[limits]\ntime = \"1h\"");
    project.cell(["true"]).succeeds();
    let starts = records(&project, "--event start");
    for key in ["manifest_digest", "policy_digest"] {
        assert_eq!(starts[0][key], starts[1][key]);
        assert_ne!(starts[1][key], starts[2][key]);
    }
    assert_eq!(starts[1]["closure"], starts[2]["closure"]);
}

#[test]
fn limits_and_signals_are_told_apart() {
    let project = Project::new();
    project.declare("bash sleep", "[limits]\ntime = \"1s\"");
    project.bash("kill -TERM $$").exits(143);
    project.cell(["sleep", "60"]).exits(124);
    let ends = records(&project, "--event end");
    assert_eq!((&ends[0]["outcome"], &ends[0]["signal"]), (&json!("signaled"), &json!(15)));
    assert_eq!((&ends[1]["outcome"], &ends[1]["limit"]), (&json!("limit"), &json!("time")));
    assert!(ends[1]["wall_ms"].as_u64().unwrap() >= 1000);
}

#[test]
fn parallel_runs_make_one_chain() {
    let project = Project::with_tools("true");
    project.digest();
    let running: Vec<_> = (0..24).map(|_| project.command("run --trust -- true").start()).collect();
    for mut run in running {
        run.finish().succeeds();
    }
    project.toolcell("log --verify").succeeds().shows("intact: 48 records");
    let mut runs: Vec<_> = records(&project, "").iter().map(|it| it["run"].to_string()).collect();
    runs.sort();
    assert!(runs.chunk_by(PartialEq::eq).all(|run| run.len() == 2), "{runs:?}");
}

#[test]
fn a_killed_run_leaves_its_start_and_no_break() {
    let project = Project::with_tools("bash");
    let mut run = project.bash_command("echo ready; read").start();
    run.wait_for("ready").signal(Signal::SIGKILL).wait();
    assert_eq!(numbers(&project, ""), [1]);
    // As if the kill had come in the middle of the next record.
    project.write(file(&project), project.read(file(&project)) + r#"{"v":1,"seq":2,"time":"20"#);
    project.toolcell("log --verify").succeeds().says("killed in the last line");
    project.toolcell("log").succeeds().omits("no record");
    project.bash("").succeeds();
    project.toolcell("log --verify").succeeds().shows("intact: 3 records").omits("killed");
}

#[test]
fn verify_names_the_first_record_that_was_tampered_with() {
    let project = Project::with_tools("bash");
    project.bash("exit 1").exits(1);
    project.bash("exit 2").exits(2);
    let whole = project.read(file(&project));
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let pick = |order: &[usize]| order.iter().map(|index| lines[*index]).collect::<String>();
    for (text, finding) in [
        (whole.replace("exit 2", "exit 0"), "000001.jsonl:3: record 3 was changed"),
        (pick(&[0, 2, 3]), "000001.jsonl:2: record 2 was removed"),
        (pick(&[0, 2, 1, 3]), "record 2 is out of order"),
        (whole[..whole.len() - 20].into(), "record 4 was changed"),
        (pick(&[0, 1]), "records 3 to 4 were removed"),
    ] {
        project.write(file(&project), text);
        project.toolcell("log --verify").exits(1).says(finding).omits("intact");
    }
    project.bash("").succeeds();
    let verdict = project.toolcell("log --verify --json").exits(1).json();
    let finding = json!({ "problem": "removed", "seq": 3, "through": 4, "at": "000001.jsonl:3" });
    assert_eq!(verdict["findings"], json!([finding]));

    project.remove(file(&project));
    project.toolcell("log --verify").exits(1).says("records 1 to 6 were removed");
    project.remove(folder(&project));
    project.bash("").succeeds();
    project.toolcell("log --verify").succeeds();
}

#[test]
fn nothing_runs_unrecorded() {
    let project = Project::with_tools("bash");
    project.write(folder(&project), "a file in the folder's place");
    project.bash("echo > ran").exits(125).says("cannot write the audit log").says("hint:");
    project.remove(folder(&project));
    project.bash("").succeeds();
    project.remove(file(&project));
    project.link(file(&project), "/dev/full");
    project.bash("echo > ran").exits(125).says("free some space");
    assert!(!project.has("ran"));
}

#[test]
fn the_log_is_out_of_the_cells_reach() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        let around = project.outside("");
        let mount = format!("[mounts]\n\"/around\" = {{ from = \"{around}\", mode = \"read\" }}");
        project.declare("bash ls", &mount);
        let mounted = "/around/toolcell-home/state/audit";
        let script = format!(
            "for log in {} {mounted}; do ls $log; echo forged >> $log/000001.jsonl; done 2>/dev/null
            ls -l /proc/*/fd/ /around",
            folder(&project)
        );
        let outcome = project.bash(&script);
        outcome.shows("toolcell-home").omits("jsonl").omits("audit/head");
        project.toolcell("log --verify").succeeds().shows("intact: 2 records");
    });
}

#[test]
fn hostile_arguments_stay_text() {
    let project = Project::with_tools("true");
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\"}\n{\"event\":\"end\"}";
    project.cell(["true", hostile]).succeeds();
    project.cell(["true", &"x".repeat(100_000)]).succeeds();
    for words in ["log", "log --json"] {
        let shown = project.toolcell(words);
        shown.succeeds().omits("\u{1b}").omits("\u{9b}").omits("\u{202e}").shows(" more bytes]");
        assert_eq!(shown.text().lines().count(), 4);
    }
    assert_eq!(records(&project, "")[0]["argv"][1], hostile);
    project.toolcell("log --verify").succeeds();
}

#[test]
fn runs_are_picked_by_id_manifest_and_workspace() {
    let project = Project::with_tools("true");
    project.write("toolsets/other.toml", manifest("true", ""));
    project.write("inner/file", "");
    project.cell(["true"]).succeeds();
    project.toolcell("run --trust -m other -- true").succeeds();
    let mut inner = project.command("run --trust -- true");
    inner.current_dir(project.path("inner")).outcome().succeeds();

    let id = records(&project, "")[2]["run"].as_str().unwrap().to_owned();
    assert_eq!(numbers(&project, &format!("--run {}", &id[..8])), [3, 4]);
    assert_eq!(numbers(&project, "-m other"), [3, 4]);
    assert_eq!(numbers(&project, "-w inner"), [5, 6]);
    assert_eq!(numbers(&project, "-m toolcell.toml --last 3"), [2, 5, 6]);
    assert_eq!(numbers(&project, "-m toolcell.toml -w . --event end"), [2]);
    assert_eq!(numbers(&project, "--since 1h").len(), 6);
    project.remove("toolsets");
    assert_eq!(numbers(&project, "-m other"), [3, 4]);
    project.toolcell("log --verify -m other").exits(2);
    project.toolcell("log --verify --denied").exits(2);
}

#[test]
fn the_timeline_spans_files_and_shows_what_a_later_version_wrote() {
    let project = Project::new();
    let line = |seq: u32, keys: &str| {
        format!("{{\"seq\":{seq},\"time\":\"2001-01-01T0{seq}:00:00Z\",\"run\":\"ab\",{keys}}}\n")
    };
    let first = [
        line(1, r#""event":"network","decision":"deny","host":"a.test","port":443"#),
        line(2, r#""event":"miss","name":"curl","pid":7"#),
        line(3, r#""event":"teleport","decision":{"to":"mars"}"#),
    ];
    project.write(file(&project), first.concat());
    let second = line(4, r#""event":"kill","pattern":"exec:ssh","subject":"/usr/bin/ssh""#);
    project.write(format!("{}/000002.jsonl", folder(&project)), format!("\u{1b}?\n{second}"));

    let shown = project.command("log").env("TZ", "XXX-2").outcome();
    shown.succeeds().says("000002.jsonl:1 is no record").omits("\u{1b}").prints(
        "2001-01-01 03:00:00  ab  network   denied a.test:443\n\
         2001-01-01 04:00:00  ab  miss      curl is not in the toolset  pid=7\n\
         2001-01-01 05:00:00  ab  teleport  decision={\"to\":\"mars\"}\n\
         2001-01-01 06:00:00  ab  kill      /usr/bin/ssh  (matches exec:ssh)\n",
    );
    assert_eq!(numbers(&project, "--denied"), [1, 4]);
    assert_eq!(numbers(&project, "--event miss,teleport"), [2, 3]);
    assert_eq!(numbers(&project, "--since 2001-01-01T03:00:00Z"), [3, 4]);
    assert_eq!(numbers(&project, "--last 2"), [3, 4]);
    assert_eq!(numbers(&project, "--last 9"), [1, 2, 3, 4]);
    for flags in ["--since 1h", "--last 0"] {
        project.toolcell(&format!("log {flags}")).succeeds().prints("").says("no record matches");
    }
    project.toolcell("log --since soon").exits(2).says("such as 1h");
}

#[test]
fn a_token_of_a_known_form_reaches_the_command_and_no_record() {
    let (project, token) = (Project::new(), format!("ghp_{}", "a".repeat(36)));
    let rules = [rule("allow", "echo *"), rule("deny", "cat **")].concat();
    project.declare("bash cat echo", &format!("[watch]\ntrace = true\n{rules}"));
    let script = format!("enable -n echo; echo {token}; cat --key={token} ghp_short; {token}");
    project.bash(&script).shows(&token);
    project.cell(["cat", &token]).exits(126);

    let all = records(&project, "");
    for event in ["start", "rule", "miss", "end"] {
        let is_masked = |it: &Value| it["event"] == event && it.to_string().contains("[redacted]");
        assert!(all.iter().any(is_masked), "{event}: {all:?}");
    }
    let stored = project.read(file(&project));
    assert!(
        !stored.contains(&token) && stored.contains(r#""--key=[redacted]","ghp_short""#),
        "{stored}"
    );
    project.toolcell("log --verify").succeeds();
}
