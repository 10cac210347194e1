//! Presets: manifests that are built in, for `extends`.

use std::sync::Arc;

use super::{ManifestError, Text};
use crate::suggest::nearest;

pub(super) const PREFIX: &str = "preset:";

/// Every file of `presets/`, by its name.
const PRESETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/presets.rs"));

pub(super) fn text(name: &str) -> Result<Arc<Text>, ManifestError> {
    if let Some((_, text)) = PRESETS.iter().find(|(known, _)| *known == name) {
        return Ok(Text::new(format!("{PREFIX}{name}").as_ref(), text));
    }
    let names = || PRESETS.iter().map(|(name, _)| *name);
    let hint = match nearest(name, names()) {
        Some(name) => format!("did you mean `{PREFIX}{name}`?"),
        None => format!("the presets are {}", names().collect::<Vec<_>>().join(", ")),
    };
    Err(ManifestError::Invalid {
        message: format!("there is no preset `{name}`"),
        hint: Some(hint),
    })
}
