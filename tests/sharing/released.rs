//! Files that a release has written. They must open in every later one, so never write them anew.

use std::fs;

use super::{NOTE, elsewhere, with_notes};
use crate::support::{Fault, Launch, Project, Server};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

#[track_caller]
fn assert_has_notes(project: &Project) {
    assert_eq!(project.read(project.closure().join(&NOTE[1..])), "hello");
}

#[test]
fn an_archive_of_version_1_opens() {
    let project = elsewhere(&with_notes(""));
    project.command("import").arg(format!("{FIXTURES}/archive-1.tar.zst")).outcome().succeeds();
    assert_has_notes(&project);
}

#[test]
fn an_image_of_version_1_is_pulled_through_a_list_redirects_and_faults() {
    let (project, registry, storage) =
        (elsewhere(&with_notes("")), Server::start(), Server::start());
    project.program("tar").arg("-xf").arg(format!("{FIXTURES}/image-1.tar")).outcome().succeeds();
    for blob in fs::read_dir(project.path("blobs/sha256")).unwrap().flatten() {
        let (name, bytes) =
            (blob.file_name().into_string().unwrap(), fs::read(blob.path()).unwrap());
        registry.put(&format!("v2/cells/manifests/sha256:{name}"), bytes.clone());
        registry.fail(
            &format!("v2/cells/blobs/sha256:{name}"),
            Fault::Moved(storage.url(&name)),
            2,
        );
        storage.put(&name, bytes);
        storage.fail(&name, Fault::Cut, 1);
    }
    let mut list: serde_json::Value = serde_json::from_str(&project.read("index.json")).unwrap();
    let architecture = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
    list["manifests"][0]["platform"]["architecture"] = architecture.into();
    registry.put("v2/cells/manifests/v1", list.to_string());
    registry.fail("v2/cells/manifests/v1", Fault::Status(503), 1);
    project.toolcell(&format!("pull {}", registry.url("cells:v1"))).succeeds();
    assert_has_notes(&project);
}
