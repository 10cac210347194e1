//! npm's packages, from the machine's registry.

mod loopback;

use crate::pypi::registry::{assert_rebuilds_offline, online, rebuilt_elsewhere, toolcell};
use crate::support::{Launch, Project, with_root};

#[test]
fn another_user_builds_the_same_closure_and_works_in_it() {
    with_root(|| {
        let project = Project::new();
        project.write("toolcell.toml", "base = \"conda\"\n[tools]\nnode = \"conda:nodejs@22\"\n");
        // With no npm to be found, conda-forge's resolves.
        let mut add = online(&project, "add tsc=npm:typescript@5 npm:esbuild npm:debug@4");
        add.env("PATH", project.outside("user")).outcome().succeeds();
        assert!(
            project
                .read("toolcell.toml")
                .split_once("[libraries]")
                .unwrap()
                .1
                .contains("npm:debug")
        );
        assert!(!project.read("toolcell.lock").contains("://"));

        let other = rebuilt_elsewhere(&project);
        other.write(
            "sum.ts",
            "const sum = (a: number, b: number): number => a + b;\nconsole.log(sum(1, 2));\n",
        );
        other.cell(["tsc", "sum.ts"]).succeeds();
        other.cell(["node", "sum.js"]).prints("3\n");
        other.cell(["esbuild", "--minify", "sum.ts"]).succeeds().shows("console.log(sum(1,2))");
        other.write("old.cjs", "console.log(require('debug').humanize(60000))");
        other.write("new.mjs", "import debug from 'debug'; console.log(debug.humanize(60000))");
        for script in ["old.cjs", "new.mjs"] {
            other.cell(["node", script]).prints("1m\n");
        }
        for absent in ["tsserver", "npm", "env"] {
            other.cell([absent]).exits(127);
        }

        assert_rebuilds_offline(&project);
    });
}

#[test]
fn both_platforms_are_locked_on_one() {
    let project = Project::new();
    // Locking runs no Node, and not every mirror of conda-forge has one for Arm.
    let node = r#"node = { from = "conda:python@3.12", program = "python3" }"#;
    let platforms = r#"platforms = ["x86_64", "aarch64"]"#;
    project.write(
        "toolcell.toml",
        format!("base = 'conda'\n{platforms}\n[tools]\n{node}\nrollup = 'npm:rollup@4'\n"),
    );
    toolcell(&project, "lock").succeeds();
    let lock = project.read("toolcell.lock");
    assert!(lock.contains("linux-arm64-gnu") && lock.contains("linux-x64-gnu"));
    assert!(!lock.contains("musl") && !lock.contains("darwin"));
}

#[test]
fn a_native_addon_loads_on_the_hosts_base() {
    let project = Project::new();
    project.declare("node", "rollup = 'npm:rollup@4'");
    toolcell(&project, "lock").succeeds();
    project.write("main.js", "const unused = 1; console.log(2);");
    project.cell(["rollup", "main.js"]).succeeds().prints("console.log(2);\n");
}
