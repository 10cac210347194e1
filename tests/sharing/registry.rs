//! `push` and `pull` with a registry that asks for no login.

use std::fs;

use serde_json::Value;

use super::distribution::Registry;
use super::{assert_runs, elsewhere, original, refused, with_notes};
use crate::support::{Launch, Outcome, Project, Server, from_conda_forge};

#[track_caller]
fn skopeo(project: &Project, words: &str) -> Outcome {
    let outcome = project.program("skopeo").args(words.split_whitespace()).outcome();
    outcome.succeeds();
    outcome
}

#[track_caller]
fn moved(project: &Project, words: &str) -> Value {
    project.toolcell(&format!("{words} --json")).succeeds().json()["moved"].clone()
}

#[test]
fn only_missing_layers_travel() {
    let (registry, first, wider) = (Registry::open(), original(), with_notes("cat true"));
    let (repository, second) = (registry.repository(), elsewhere(&first));
    let (push, pull) = (format!("push {repository}"), format!("pull {repository}"));
    refused(&second, &pull).says("does not have").says("toolcell push");
    refused(&second, &format!("{pull} --offline")).says("--offline");

    let pushed = first.toolcell(&format!("{push}:v1 --json")).succeeds().json();
    assert_eq!(pushed["moved"], pushed["parts"]);
    let seen = skopeo(&first, &format!("inspect --tls-verify=false docker://{repository}:v1"));
    assert_eq!(seen.json()["Digest"], pushed["image"]);
    first
        .toolcell("export --format oci -o image")
        .succeeds()
        .says(pushed["image"].as_str().unwrap());
    assert_eq!(moved(&first, &push), 0);
    // The small files and the index.
    assert_eq!(moved(&wider, &push), 2);

    assert_eq!(moved(&second, &pull), pushed["parts"]);
    assert_runs(&second);
    for file in ["toolcell.toml", "toolcell.lock"] {
        second.write(file, wider.read(file));
    }
    assert_eq!(moved(&second, &pull), 2);
    second.cell(["true"]).succeeds();
    second.toolcell("verify").succeeds().says("2 closures");
}

#[test]
fn a_registry_cannot_pass_off_anything_but_the_locks_closure() {
    let (registry, first, other) = (Registry::open(), original(), with_notes("cat true"));
    let (repository, second) = (registry.repository(), elsewhere(&first));
    let (pull, tag) = (format!("pull {repository}"), first.digest().replace("sha256:", "closure-"));
    other.toolcell(&format!("push {repository}:{tag}")).succeeds();
    refused(&second, &pull).says(&format!("the lock names {}", first.digest()));

    let image = first.toolcell(&format!("push {repository}")).succeeds().text();
    let seen = skopeo(&first, &format!("inspect --tls-verify=false docker://{image}")).json();
    let layer = registry.blob(seen["Layers"][0].as_str().unwrap());
    let sound = fs::read(&layer).unwrap();
    fs::write(&layer, vec![0; sound.len()]).unwrap();
    refused(&second, &pull).says("a layer does not have its digest");
    fs::write(&layer, sound).unwrap();

    // Sound layers, in each other's places.
    let raw = skopeo(&first, &format!("inspect --raw --tls-verify=false docker://{image}"));
    let mut manifest = raw.json();
    manifest["layers"].as_array_mut().unwrap().swap(0, 1);
    let mut put = first.program("curl");
    put.args(["-fsX", "PUT", "-H", "Content-Type: application/vnd.oci.image.manifest.v1+json"]);
    put.args(["-d", &manifest.to_string()]);
    put.arg(format!("http://{}/v2/team/cells/manifests/{tag}", registry.host)).outcome().succeeds();
    refused(&second, &pull).says("is listed");

    second.toolcell(&format!("pull {image}")).succeeds();
    assert_runs(&second);
}

#[test]
fn an_exported_image_can_be_pulled_once_another_tool_has_converted_it() {
    let (registry, first) = (Registry::open(), original());
    first.toolcell("export --format oci -o image.tar").succeeds();
    skopeo(&first, "copy --dest-decompress oci-archive:image.tar dir:plain");
    for (name, how) in [("docker", "--format v2s2"), ("zstd", "--dest-compress-format zstd")] {
        let (to, second) = (format!("{}/{name}:v1", registry.host), elsewhere(&first));
        skopeo(&first, &format!("copy --dest-tls-verify=false {how} dir:plain docker://{to}"));
        second.toolcell(&format!("pull {to}")).succeeds();
        assert_runs(&second);
    }
}

#[test]
fn cosign_signs_and_verifies_what_push_prints() {
    let (registry, project, other) = (Registry::open(), original(), with_notes("cat true"));
    let (program, outside) = (from_conda_forge("cosign", "cosign"), Server::start());
    let cosign = |words: &str| {
        let mut command = project.program(&program);
        // Whatever it asked of an outside service would end here.
        command.env("HTTPS_PROXY", outside.url("")).env("HTTP_PROXY", outside.url(""));
        command.env("COSIGN_PASSWORD", "").args(words.split_whitespace()).outcome()
    };
    let push = format!("push {}", registry.repository());
    let [signed, unsigned] = [&project, &other].map(|it| it.toolcell(&push).succeeds().text());
    cosign("generate-key-pair").succeeds();
    let local = "--tlog-upload=false --use-signing-config=false --new-bundle-format=false";
    cosign(&format!("sign --yes --key cosign.key {local} {signed}")).succeeds();
    let verify = "verify --key cosign.pub --insecure-ignore-tlog --new-bundle-format=false";
    cosign(&format!("{verify} {signed}")).succeeds().shows(signed.split_once('@').unwrap().1);
    assert!(!cosign(&format!("{verify} {unsigned}")).says("no signatures").status.success());
    assert_eq!(outside.saw(""), 0);
    elsewhere(&project).toolcell(&format!("pull {signed}")).succeeds();
}
