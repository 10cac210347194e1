//! `[git] sign`.

use crate::support::{Project, User};

const COMMIT: &str = "git commit -q --allow-empty -m cell";
const SSH: &str =
    "ssh-keygen -q -t ed25519 -N '' -f ~/key; echo \"u@example.com $(< ~/key.pub)\" > ~/signers
    set() { git config --global \"$@\"; }; set gpg.format ssh; set user.signingKey '~/key'
    set gpg.ssh.allowedSignersFile ~/signers; set commit.gpgSign true";

#[test]
fn the_manifest_decides_where_the_user_signs() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host(SSH);
    project.bash(COMMIT).exits(128).says("`sign = true`");
    project.declare("bash git", "[git]\nsign = false");
    project.work(COMMIT);
    project.host("git log -1 --format=%s,%G?").prints("cell,N\n");
    project.declare("bash git", "[git]\nsign = true");
    project.work(&format!(
        "{COMMIT}; git tag -sm release v1; [[ ! -e {} ]]",
        project.outside("user/key")
    ));
    project.host("git verify-commit HEAD; git verify-tag v1");
    project.toolcell("log").succeeds().shows("a commit  (cell)").shows("a tag  (release)");
    project
        .bash("echo a contract | /etc/git/sign --status-fd=2 -bsau key")
        .exits(126)
        .prints("")
        .says("only commits and tags");
}

#[test]
fn a_commit_is_signed_though_the_user_signs_only_some() {
    let project = Project::repository(
        User::Current,
        "bash git",
        "[git]\nsign = true\n[workspace]\nhide = ['/.env']",
    );
    project.host(&format!("{SSH}; set commit.gpgSign false"));
    project.work(COMMIT);
    project.host("git verify-commit HEAD");
}

#[test]
fn gpg_signs_too() {
    let project = Project::repository(User::Current, "bash git", "[git]\nsign = true");
    project.bash(COMMIT).exits(128).says("did not sign");
    project.host("gpg -q --batch --passphrase '' --quick-generate-key u@example.com ed25519");
    let outcome = project.bash(&format!("{COMMIT} && git rebase -qf HEAD~"));
    project.host("trap 'gpgconf --kill all' EXIT; git verify-commit HEAD");
    outcome.succeeds();
}

#[test]
fn it_needs_trust() {
    let project = Project::repository(User::Current, "bash git", "");
    project.toolcell("trust --yes").succeeds();
    project.declare("bash git", "[git]\nsign = true");
    project.toolcell("run -- git version").exits(125).says("with your key");
}
