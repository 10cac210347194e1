//! `flake.nix` evaluates. It does so offline, against a stand-in for nixpkgs, and nothing is built.

use crate::support::{Launch, Outcome, Project};

const FLAKE: &str = include_str!("../flake.nix");

/// Runs a Nix command on a copy of the repository's files with `flake` for its flake.nix.
fn nix(flake: &str, words: &str) -> Outcome {
    let project = Project::new();
    project.write("flake.nix", flake);
    project.write("Cargo.toml", include_str!("../Cargo.toml"));
    project.write("Cargo.lock", include_str!("../Cargo.lock"));
    project.write("cli/Cargo.toml", include_str!("../cli/Cargo.toml"));
    project.write(project.outside("nixpkgs/flake.nix"), include_str!("fixtures/nixpkgs.nix"));

    let settings =
        "experimental-features = nix-command flakes\nbuild-users-group =\nsubstituters =";
    project.write(project.outside("nix-conf/nix.conf"), settings);
    // An empty registry of its own keeps Nix from fetching the global one.
    let registry = project.outside("registry.json");
    project.write(&registry, r#"{ "version": 2, "flakes": [] }"#);

    let mut nix = project.program("nix");
    // Nix wants a name even for a uid that has none.
    nix.env("USER", "tester");
    nix.env("NIX_CONF_DIR", project.outside("nix-conf")).args(words.split_whitespace());
    nix.args(["--offline", "--no-write-lock-file", "--store", &project.outside("nix-store")]);
    nix.args(["--option", "flake-registry", &registry]);
    nix.args(["--override-input", "nixpkgs", &format!("path:{}", project.outside("nixpkgs"))]);
    nix.outcome()
}

#[test]
fn every_output_evaluates() {
    nix(FLAKE, "flake check --no-build").succeeds();

    let broken = FLAKE.replace("pkgs.rustfmt", "pkgs.no-such-package");
    nix(&broken, "flake check --no-build").exits(1).says("no-such-package");
}

#[test]
fn both_platforms_have_the_package_a_shell_and_checks() {
    let outputs = nix(FLAKE, "flake show --json").succeeds().json();
    let package = concat!("toolcell-", env!("CARGO_PKG_VERSION"));
    for system in ["x86_64-linux", "aarch64-linux"] {
        assert_eq!(outputs["packages"][system]["default"]["name"], package, "{outputs}");
        assert_eq!(outputs["devShells"][system]["default"]["type"], "derivation");
        for check in ["package", "rustfmt", "clippy"] {
            assert_eq!(outputs["checks"][system][check]["type"], "derivation");
        }
    }
}
