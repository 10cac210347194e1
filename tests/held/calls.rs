//! The broker makes a cell's calls for it, and must give each the kernel's own result.

use crate::support::{Launch, Project, User, with_root};

/// Root would be let past modes outside, and not in a cell.
#[test]
fn each_call_has_the_result_that_it_has_outside() {
    with_root(|| {
        let project = Project::owned_by(User::Ordinary);
        project.write("calls.py", include_str!("../fixtures/calls.py"));
        let outside = project.program("python3").args(["calls.py", "outside"]).outcome();
        outside.succeeds().shows("EISDIR");
        // With something hidden, reads are brokered too.
        for (folder, rest) in [("changes", ""), ("reads", "[workspace]\nhide = ['/secret']")] {
            project.declare("python3", rest);
            let inside = project.cell(["python3", "calls.py", folder]);
            let (inside, outside) = (inside.succeeds().text(), outside.text());
            let differences: Vec<_> =
                inside.lines().zip(outside.lines()).filter(|(a, b)| a != b).collect();
            assert!(differences.is_empty() && inside.len() == outside.len(), "{differences:#?}");
        }
    });
}
