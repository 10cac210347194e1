{
  description = "Runs an agent's commands in a sandbox that holds only the programs you list";

  inputs.nixpkgs.url = "nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      forEachSystem =
        make:
        nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (
          system: make nixpkgs.legacyPackages.${system}
        );

      workspace = (builtins.fromTOML (builtins.readFile ./Cargo.toml)).workspace.package;
      cli = (builtins.fromTOML (builtins.readFile ./cli/Cargo.toml)).package;

      toolcell =
        pkgs:
        pkgs.rustPlatform.buildRustPackage {
          pname = cli.name;
          inherit (workspace) version;
          src = self;
          cargoLock.lockFile = ./Cargo.lock;
          # The tests need root and a Debian-like /usr, and Nix's build sandbox has neither.
          doCheck = false;
          meta = {
            inherit (cli) description;
            license = [
              nixpkgs.lib.licenses.mit
              nixpkgs.lib.licenses.asl20
            ];
            mainProgram = "toolcell";
          };
        };

      # Runs a cargo command in place of the package's build, with its vendored crates.
      lint =
        pkgs: name: command:
        (toolcell pkgs).overrideAttrs (old: {
          pname = "toolcell-${name}";
          nativeBuildInputs = old.nativeBuildInputs ++ [ pkgs.${name} ];
          buildPhase = command;
          installPhase = "touch $out";
        });
    in
    {
      packages = forEachSystem (pkgs: {
        default = toolcell pkgs;
      });

      devShells = forEachSystem (pkgs: {
        default = pkgs.mkShell {
          inputsFrom = [ (toolcell pkgs) ];
          packages = [
            pkgs.clippy
            pkgs.rustfmt
          ];
        };
      });

      checks = forEachSystem (pkgs: {
        package = toolcell pkgs;
        rustfmt = lint pkgs "rustfmt" "cargo fmt --all --check";
        clippy = lint pkgs "clippy" "cargo clippy --workspace --all-targets --offline -- --deny warnings";
      });
    };
}
