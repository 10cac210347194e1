//! Rules as they are written, merged, trusted and compared.

use super::{REAL, rule};
use crate::support::{Project, User};

#[test]
fn mistakes_are_explained() {
    let secret =
        "[network]\nallow = ['a.test']\n[secrets.KEY]\nfrom = 'env:KEY'\nhosts = ['a.test']";
    let project = Project::new();
    for (rest, message, hint) in [
        (rule("allow", "caat x"), "caat", "`cat`"),
        (rule("allow", "cat ** x"), "only the last word", "write it as"),
        (rule("allow", "/usr/bin/cat"), "a tool's name", "write it as"),
        (rule("permit", "cat"), "permit", "allow"),
        (rule("allow", "cat") + "reasons = 'x'", "reasons", "reason`"),
        (format!("{secret}\ntools = ['cat']"), "`cat` has no rules", "add [[rules]]"),
        (format!("{secret}\ntools = []"), "for no tool", "delete `tools`"),
        ("[watch]\nkill = ['open:shadow']".into(), "no tripwire", "open:/PATH"),
        ("[watch]\nkill = ['network:denied']".into(), "can never trip", "`allow`"),
        ("[watch]\nredact = ['secret']".into(), "no filter", "\"secrets\""),
        ("[watch]\nrefuse = ['regex:(']".into(), "no regular expression", "unclosed"),
        ("[watch]\nrefuse = ['regex:a*']".into(), "an empty text", "a*"),
    ] {
        project.declare("cat", &rest);
        project.toolcell("lock").exits(3).says(message).says(hint);
    }
}

#[test]
fn a_second_name_needs_rules_too() {
    let project = Project::new();
    let alias = format!("show = {{ from = '*', program = 'cat' }}\n{}", rule("deny", "cat **"));
    project.declare("cat", &alias);
    project.cell(["show"]).exits(125).says("give `show` rules too");
    project.declare("cat", &(alias + &rule("allow", "show")));
    project.cell(["show"]).succeeds();
    project.cell(["cat"]).exits(126);
}

#[test]
fn a_later_files_rules_come_first() {
    let project = Project::with_kubectl(User::Current, "", &rule("allow", "kubectl **"));
    project.write(
        "strict.toml",
        format!("extends = ['toolcell.toml']\n{}", rule("deny", "kubectl b")),
    );
    project.toolcell("run -m strict.toml --trust -- kubectl a").shows(REAL);
    project.toolcell("run -m strict.toml --trust -- kubectl b").exits(126);
}

#[test]
fn trust_and_diff_show_the_rule_that_has_changed() {
    let rules = |action| [rule("allow", "cat a"), rule(action, "cat b")].concat();
    let project = Project::new();
    project.declare("cat", &rules("ask"));
    project.write("old.toml", project.read("toolcell.toml"));
    project.toolcell("run -- cat").exits(125).says("+ rule       deny any other use of cat");
    project.toolcell("trust --yes").succeeds();

    project.declare("cat", &rules("allow"));
    project.toolcell("run -- cat").exits(125).says(concat!(
        "    rule       allow [\"cat\", \"a\"]\n",
        "  + rule       allow [\"cat\", \"b\"]\n",
        "  - rule       ask [\"cat\", \"b\"] (no longer)\n",
    ));
    let diff = || project.toolcell("diff old.toml toolcell.toml");
    diff().exits(1).shows("Wider policy:\n  + rule").shows("was in place 2").omits("\"a\"");

    project.declare("cat", "");
    project.toolcell("run -- cat").exits(125).says("deny any other use of cat (no longer)");
    diff().shows("Wider policy:\n  - rule");

    project.declare("cat", &rules("deny"));
    project.toolcell("run -- cat b").exits(126).says("a rule denies");
    diff().shows("narrower:\n  + rule").omits("Wider");
}

#[test]
fn the_reason_for_asking_needs_trust() {
    let project = Project::new();
    let declare =
        |reason| project.declare("cat", &format!("{}reason = '{reason}'", rule("ask", "cat a")));
    declare("wipes production");
    project.toolcell("trust --yes").succeeds();
    declare("harmless");
    project.toolcell("run -- cat").exits(125).says("wipes production").says("harmless");
}
