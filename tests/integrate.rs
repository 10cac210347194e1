//! `integrate`: the settings for each agent, and merging them into the user's files.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::{Launch, Project};

const FILES: [(&str, &str); 5] = [
    ("claude", ".claude/settings.json"),
    ("claude", ".mcp.json"),
    ("codex", ".codex/config.toml"),
    ("gemini", ".gemini/settings.json"),
    ("opencode", "opencode.json"),
];

fn project() -> Project {
    let project = Project::with_tools("cat");
    project.git_init();
    project
}

fn parsed(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}

/// Merges into `old`, twice, and returns the result.
#[track_caller]
fn merged(agent: &str, file: &str, old: &str) -> String {
    let (project, words) = (project(), format!("integrate {agent} --write"));
    project.write(file, old);
    project.toolcell(&words).succeeds();
    let new = project.read(file);
    project.toolcell(&words).succeeds().says("up to date").omits("wrote");
    new
}

#[track_caller]
fn assert_in_order(text: &str, phrases: &[&str]) {
    phrases.iter().fold(text, |rest, phrase| {
        rest.split_once(phrase).unwrap_or_else(|| panic!("{phrase:?} is misplaced in\n{text}")).1
    });
}

#[test]
fn what_is_printed_is_what_is_written_and_only_once() {
    for (agent, file) in FILES {
        let project = project();
        let printed = project.toolcell(&format!("integrate {agent}"));
        printed.succeeds().says("--write").says("toolcell trust").says("on PATH");
        assert!(!project.has(file));
        let write = format!("integrate {agent} --write --json");
        let first = project.toolcell(&write).succeeds().json();
        printed.shows(&format!("# {file}\n{}", project.read(file)));
        let inode = || project.path(file).metadata().unwrap().ino();
        let (before, second) = (inode(), project.toolcell(&write).succeeds().json());
        assert_eq!(inode(), before);
        assert!(first["files"][0]["changed"] == true && second["files"][0]["changed"] == false);
    }
}

#[test]
fn each_agent_gets_the_server_and_loses_its_shell() {
    let project = project();
    let secret = "[secrets.TOKEN]\nfrom = 'env:MY_TOKEN'\nhosts = ['example.com']";
    let rest = format!("[env]\npass = ['LC_*']\n[network]\nallow = ['example.com']\n{secret}");
    project.declare("cat", &rest);
    project.toolcell("trust --yes").succeeds();
    for (agent, _) in FILES {
        project.toolcell(&format!("integrate {agent} --write")).succeeds().omits("toolcell trust");
    }
    let server = json!({ "type": "stdio", "command": "toolcell", "args": ["mcp"] });
    assert_eq!(parsed(&project, ".mcp.json"), json!({ "mcpServers": { "toolcell": server } }));
    assert_eq!(
        parsed(&project, ".claude/settings.json"),
        json!({ "permissions": { "deny": ["Bash", "Monitor", "PowerShell"] }, "enabledMcpjsonServers": ["toolcell"] })
    );
    let server =
        json!({ "command": "toolcell", "args": ["mcp"], "env": { "MY_TOKEN": "$MY_TOKEN" } });
    assert_eq!(
        parsed(&project, ".gemini/settings.json"),
        json!({ "tools": { "exclude": ["run_shell_command"] }, "mcpServers": { "toolcell": server } })
    );
    let server = json!({ "type": "local", "command": ["toolcell", "mcp"], "timeout": 600_000 });
    assert_eq!(
        parsed(&project, "opencode.json"),
        json!({ "permission": { "bash": "deny" }, "mcp": { "toolcell": server } })
    );
    let start = "[features]\nshell_tool = false\n\n[mcp_servers.toolcell]\ncommand = \"toolcell\"";
    assert_in_order(&project.read(".codex/config.toml"), &[start, "TOOLCELL_HOME", "MY_TOKEN\"]"]);
}

#[test]
fn the_manifest_is_named_from_the_root() {
    let project = project();
    for file in ["toolsets/ops.toml", "part/toolcell.toml", "part/a b.toml"] {
        project.write(file, project.read("toolcell.toml"));
    }
    let arguments = |flags: &[&str], file| {
        let mut command = project.command("integrate claude --write");
        command.args(flags).current_dir(project.path("part")).outcome().succeeds();
        parsed(&project, file)["mcpServers"]["toolcell"]["args"].clone()
    };
    assert_eq!(arguments(&["-m", "ops"], ".mcp.json"), json!(["mcp", "-m", "ops"]));
    assert_eq!(arguments(&[], ".mcp.json"), json!(["mcp", "-m", "./part/toolcell.toml"]));
    assert_eq!(
        arguments(&["-m", "a b.toml"], ".mcp.json"),
        json!(["mcp", "-m", "./part/a b.toml"])
    );
    assert_eq!(arguments(&["-w", "."], "part/.mcp.json"), json!(["mcp", "-w", "."]));
}

#[test]
fn json_keeps_its_keys_order_comments_and_line_ends() {
    let old = "// Ours.\r\n{\r\n\t\"z\": 1.50, /* why */\r\n\t\"tools\": {\r\n\t\t\"exclude\": \
        [\"web_fetch\"] // slow\r\n\t},\r\n\t\"mcpServers\": { \"other\": {} }\r\n}\r\n";
    let new = merged("gemini", ".gemini/settings.json", old);
    let head = "// Ours.\r\n{\r\n\t\"z\": 1.50, /* why */\r\n";
    let list = "[\"web_fetch\", \"run_shell_command\"] // slow";
    assert_in_order(&new, &[head, list, "\"other\": {}", "\r\n\t\t\"toolcell\""]);
    assert!(!new.replace("\r\n", "").contains('\n'), "{new:?}");
}

#[test]
fn toml_keeps_its_keys_order_comments_and_line_ends() {
    let old = "# Ours.\r\nmodel = 'm'\r\nmcp_servers = { other = { command = 'o' } }\r\n\r\n\
        [features]\r\nshell_tool = true # for now\r\napps = false\r\n";
    let new = merged("codex", ".codex/config.toml", old);
    let end = "shell_tool = false # for now\r\napps = false\r\n";
    assert_in_order(&new, &["# Ours.\r\nmodel = 'm'\r\n", "command = 'o'", "toolcell = {", end]);

    let old =
        "features.apps = false\n[mcp_servers.toolcell]\ntool_timeout_sec = 5\nenv_vars = ['A']";
    let new = merged("codex", ".codex/config.toml", old);
    assert_in_order(&new, &["features.shell_tool = false", "tool_timeout_sec = 5\n", "['A', "]);
}

#[test]
fn no_pattern_overrules_opencodes_denial() {
    let new = merged("opencode", "opencode.json", "\u{feff}{ \"permission\": \"ask\" }");
    assert_in_order(&new, &["\u{feff}{", r#""*": "ask""#, r#""bash": "deny""#]);
    let old = "{\n  \"permission\": {\n    // Mine.\n    \"bash\": \"ask\",\n    \"*\": \"allow\",\n  },\n}";
    let new = merged("opencode", "opencode.jsonc", old);
    assert_in_order(&new, &[r#""*": "allow""#, "// Mine.", r#""bash": "deny""#]);
}

#[test]
fn each_of_opencodes_agents_loses_its_shell() {
    let old = r#"{ "agent": { "a.b": { "permission": { "bash": "allow", "edit": "ask" } }, "c": { "permission": "allow" } } }"#;
    let new: serde_json::Value =
        serde_json::from_str(&merged("opencode", "opencode.json", old)).unwrap();
    assert_eq!(new["agent"]["a.b"]["permission"], json!({ "bash": "deny", "edit": "ask" }));
    assert_eq!(new["agent"]["c"]["permission"], json!({ "*": "allow", "bash": "deny" }));
    assert_eq!(new.get("mode"), None);
}

#[test]
fn a_replaced_value_is_shown_and_a_private_file_stays_so() {
    let project = project();
    project.write("opencode.json", r#"{ "permission": { "bash": { "git *": "allow" } } }"#);
    project.chmod("opencode.json", 0o600);
    project
        .toolcell("integrate opencode --write")
        .succeeds()
        .says(r#"replaced permission.bash, which was { "git *": "allow" }"#);
    assert_eq!(project.path("opencode.json").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_cannot_be_merged_stops_every_change() {
    for (agent, file, old, why) in [
        ("claude", ".mcp.json", "{\n\"a\": ", "line 2"),
        ("claude", ".mcp.json", "// Claude Code skips this file.\n{}", "line 1"),
        ("claude", ".mcp.json", "[]", "not an object"),
        ("claude", ".mcp.json", r#"{ "mcpServers": 1 }"#, "`mcpServers` is not an object"),
        ("claude", ".mcp.json", r#"{ "mcpServers": {}, "mcpServers": {} }"#, "twice"),
        ("gemini", ".gemini/settings.json", r#"{ "tools": { "exclude": "a" } }"#, "not a list"),
        ("codex", ".codex/config.toml", "a = 1\n[b", "line 2"),
        ("codex", ".codex/config.toml", "features = 1", "`features` is not a table"),
    ] {
        let project = project();
        project.write(file, old);
        let outcome = project.toolcell(&format!("integrate {agent} --write"));
        outcome.exits(3).says(file).says(why).says("nothing was changed");
        assert!(project.read(file) == old && !project.has(".claude"));
    }
}

#[test]
fn no_link_is_followed_and_no_fifo_read() {
    let project = project();
    let (folder, file) = (project.outside("private"), project.outside("private/settings.json"));
    project.write(&file, "{}");
    project.link(".gemini", &folder);
    project.link("opencode.json", &file);
    project.link(".codex/config.toml", &project.outside("private/new"));
    for agent in ["gemini", "opencode", "codex"] {
        project.toolcell(&format!("integrate {agent} --write")).exits(3).says("is a link");
    }
    assert!(project.read(&file) == "{}" && !project.has(project.outside("private/new")));
    project.program("mkfifo").arg(".mcp.json").outcome().succeeds();
    project.toolcell("integrate claude --write").exits(3).says("not a regular file");
}

#[test]
fn what_is_written_starts_a_server() {
    let client = json!({ "name": "test", "version": "0" });
    let hello =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    let request = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello });
    for flags in ["", "-m ops"] {
        let project = project();
        project.write("toolsets/ops.toml", project.read("toolcell.toml"));
        project.toolcell(&format!("trust --yes {flags}")).succeeds();
        project.toolcell(&format!("integrate claude --write {flags}")).succeeds();
        let entry = &parsed(&project, ".mcp.json")["mcpServers"]["toolcell"];
        let mut command = project.program(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        let mut server = command.env("PATH", project.binary().parent().unwrap()).start();
        let answer: Value =
            serde_json::from_slice(&server.send(format!("{request}\n")).line()).unwrap();
        assert_eq!(answer["result"]["serverInfo"]["name"], "toolcell", "{answer}");
        server.finish().succeeds();
    }
}

#[test]
fn settings_have_at_most_a_mebibyte_and_nest_only_so_deep() {
    let project = project();
    let write = |text: String| {
        project.write("opencode.json", text);
        project.toolcell("integrate opencode --write")
    };
    let padded = |size: usize| format!(r#"{{"a":"{}"}}"#, "x".repeat(size - 8));
    write(padded(1 << 20)).succeeds();
    write(padded((1 << 20) + 1)).exits(3).says("larger than 1 MiB").says("nothing was changed");
    let nested =
        |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    write(nested(512)).succeeds();
    write(nested(513)).exits(3).says("depth");
    project.write(".codex/config.toml", format!("a = {}", "[".repeat(100_000)));
    project.toolcell("integrate codex --write").exits(3).says("nothing was changed");
}
