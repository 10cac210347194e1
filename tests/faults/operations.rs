//! The commands that change the store, the lock or the workspace, each with what must hold whenever
//! it stops.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use walkdir::WalkDir;

use crate::support::{Launch, Project};

const FILES: usize = 60;
const DATA: &str = "[files]\n'/data' = 'path:data'";

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Lock,
    Build,
    Import,
    Gc,
    Apply,
}

/// A project just before its operation.
pub(super) struct Prepared {
    pub(super) project: Project,
    pub(super) words: String,
    operation: Operation,
    before: BTreeMap<PathBuf, Vec<u8>>,
}

fn write_data(project: &Project, word: &str) {
    for index in 0..FILES {
        project.write(format!("data/{}/{index}", index % 7), format!("{word} {index:>5000}"));
    }
    // This one takes the way of large files.
    project.write("data/large", word.repeat((1 << 20) / word.len() + 1));
}

fn workspace_of(project: &Project) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = WalkDir::new(&project.workspace).into_iter().map(Result::unwrap);
    let files = files.filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.relative_path().into(), fs::read(file.path()).unwrap())).collect()
}

impl Operation {
    pub(super) fn prepare(self, project: Project) -> Prepared {
        let store = format!("{}/store", project.home());
        write_data(&project, "old");
        project.declare("cat", DATA);
        let words = match self {
            Self::Lock => {
                project.declare("cat", "");
                project.digest();
                project.declare("cat ls", DATA);
                "lock".into()
            }
            Self::Build => {
                project.toolcell("lock").succeeds();
                project.remove(store);
                "build".into()
            }
            Self::Import => {
                let archive = project.outside("closure.tar.zst");
                project.toolcell(&format!("export -o {archive}")).succeeds();
                project.remove(store);
                // Now nothing but the archive has these.
                write_data(&project, "changed");
                format!("import {archive}")
            }
            Self::Gc => {
                project.digest();
                // The first closure can be built again, so nothing keeps it.
                project.declare("cat", "[files]\n'/data/0' = 'path:data/0'");
                project.digest();
                // From here on, only the store has the files of the closure in use.
                project.write("data/0/56", "changed");
                "gc".into()
            }
            Self::Apply => {
                project.declare("bash mkdir mv rm", "[workspace]\nmode = 'review'");
                let work = "for f in data/[12]/*; do echo new >$f; done; rm -r data/3; mkdir made
                            printf %400000s >made/wide
                            for n in {1..20}; do echo new >made/$n; done; mv data/large data/moved";
                project.bash(work).succeeds();
                "review --apply".into()
            }
        };
        Prepared { before: workspace_of(&project), project, words, operation: self }
    }
}

impl Prepared {
    /// Checks what a stopped operation has left, then does it again and checks its result.
    #[track_caller]
    pub(super) fn recovers(&self, has_succeeded: bool) {
        let Self { project, words, operation, before } = self;
        let between = workspace_of(project);
        project.toolcell("verify").succeeds();
        let again = project.command(words).outcome();
        // An apply that has got as far as its last step leaves nothing to apply.
        if !matches!(operation, Operation::Apply)
            || !(has_succeeded || workspace_of(project) == between)
        {
            again.succeeds();
        }
        project.toolcell("verify").succeeds();
        let after = workspace_of(project);
        for (path, old) in before {
            let found = between.get(path);
            assert!(
                found == Some(old) || found == after.get(path),
                "{} is neither",
                path.display()
            );
        }
        let changed: Vec<_> = before
            .keys()
            .chain(after.keys())
            .filter(|it| before.get(*it) != after.get(*it))
            .collect();
        match operation {
            Operation::Apply => {
                let is_meant = |path: &&PathBuf| {
                    ["data/1", "data/2", "data/3", "data/large", "data/moved", "made"]
                        .iter()
                        .any(|it| path.starts_with(it))
                };
                assert!(changed.iter().all(is_meant), "{changed:?}");
                assert_eq!([project.read("made/20"), project.read("data/2/58")], ["new\n"; 2]);
                assert!(
                    !project.has("data/3")
                        && after[&PathBuf::from("data/moved")]
                            == before[&PathBuf::from("data/large")]
                );
                project.toolcell("review").succeeds().says("no run waits");
                return;
            }
            Operation::Lock => {
                assert!(changed.iter().all(|it| it.ends_with("toolcell.lock")), "{changed:?}");
            }
            _ => assert!(changed.is_empty(), "{changed:?}"),
        }
        // A source that differs from its pin would be refused.
        project.remove("data");
        project
            .toolcell("run --trust --locked --offline -- cat /data/0/56")
            .succeeds()
            .shows("old");
    }
}
