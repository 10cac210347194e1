//! Runs that toolcell 0.1.0 has left, in the files that it wrote.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::reviewed;
use crate::support::{Project, User};

fn stamp(project: &Project, path: &str) -> Value {
    let Ok(it) = project.path(path).symlink_metadata() else { return Value::Null };
    let (changed, modified) = ([it.ctime(), it.ctime_nsec()], [it.mtime(), it.mtime_nsec()]);
    let stamp = json!({ "kind": "file", "mode": it.mode() & 0o777, "size": it.len(), "changed": changed, "modified": modified, "inode": it.ino() });
    if it.is_file() { stamp } else { Value::Null }
}

/// Returns the folder of a run that edits, deletes and adds a file, and makes a sensitive one.
fn leave_run(project: &Project, is_scanned: bool) -> String {
    let key = Sha256::digest(project.workspace.as_os_str().as_encoded_bytes());
    let key = key.iter().fold(String::new(), |text, byte| format!("{text}{byte:02x}"));
    let run = format!("{}/state/reviews/{key}/a1B2c3", project.home());
    project.host(&format!(
        "echo old | tee edited > deleted; mkdir -p {run}/{{work,upper}}-0; cd {run}/upper-0
        echo new | tee edited added > .envrc; mknod deleted c 0 0"
    ));
    let guard = json!({ "protected": [], "hidden": [], "inputs": [], "hide": [], "protect": [], "unprotect": [] });
    let start = json!({ "time": [4_000_000_000_u64, 0], "roots": [project.workspace.as_os_str()], "guard": guard });
    project.write(format!("{run}/run.json"), start.to_string());
    let change = |name: &str| {
        let (before, after) =
            (stamp(project, name), stamp(project, &format!("{run}/upper-0/{name}")));
        let held = (name == ".envrc").then_some("protected");
        json!({ "layer": 0, "inner": { "Unix": name.as_bytes() }, "before": before, "after": after, "held": held, "is_hidden": false, "is_contested": false })
    };
    if is_scanned {
        project.write(
            format!("{run}/changes.json"),
            json!([".envrc", "added", "deleted", "edited"].map(change)).to_string(),
        );
    }
    run
}

#[test]
fn one_that_waits_or_was_being_applied_still_applies() {
    for (is_scanned, is_begun) in [(false, false), (true, false), (true, true)] {
        let project = reviewed(User::Current);
        let run = leave_run(&project, is_scanned);
        if is_begun {
            project.host(&format!(
                "touch {run}/applying; rm deleted; echo new > added; touch .toolcell-a1B2c3"
            ));
            project.toolcell("review --undo").exits(1).says("kept no copies");
        } else {
            project.toolcell("review").succeeds().shows("-old").shows("+new");
        }
        project.toolcell("review --apply").succeeds().shows("held back .envrc");
        project
            .host("cat edited added; ls -A | grep -v ^toolcell")
            .prints("new\nnew\nadded\nedited\n");
        assert_eq!(project.held(), [".envrc"]);
    }
}
