//! One recipe file, as written. `docs/recipes.md` describes every key.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};

use crate::lock::Mark;
use crate::manifest::{Entry, Name, Value, VariableName};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Recipe {
    pub(crate) tools: Vec<Name>,
    pub(crate) marks: BTreeSet<Mark>,
    pub(crate) general_purpose: bool,
    pub(crate) features: BTreeMap<Name, Needs>,
    // The keys of `Needs`. Serde cannot refuse unknown keys beside a flattened struct.
    uses: Vec<Name>,
    needs: Vec<Name>,
    #[serde(deserialize_with = "items")]
    data: Vec<Data>,
    #[serde(deserialize_with = "items")]
    libraries: Vec<Library>,
    #[serde(deserialize_with = "items")]
    helpers: Vec<Helper>,
    env: BTreeMap<VariableName, String>,
    smoke: Vec<Smoke>,
}

/// What a tool needs always, or for one feature.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Needs {
    pub(crate) uses: Vec<Name>,
    #[serde(rename = "needs")]
    pub(crate) declared: Vec<Name>,
    #[serde(deserialize_with = "items")]
    pub(crate) data: Vec<Data>,
    #[serde(deserialize_with = "items")]
    pub(crate) libraries: Vec<Library>,
    #[serde(deserialize_with = "items")]
    pub(crate) helpers: Vec<Helper>,
    pub(crate) env: BTreeMap<VariableName, String>,
    pub(crate) smoke: Vec<Smoke>,
}

impl Recipe {
    pub(crate) fn always(&self) -> Needs {
        Needs {
            uses: self.uses.clone(),
            declared: self.needs.clone(),
            data: self.data.clone(),
            libraries: self.libraries.clone(),
            helpers: self.helpers.clone(),
            env: self.env.clone(),
            smoke: self.smoke.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Data {
    #[serde(deserialize_with = "alternatives")]
    pub(crate) path: Vec<String>,
    #[serde(default)]
    pub(crate) optional: bool,
    #[serde(default)]
    pub(crate) only: BTreeSet<String>,
    #[serde(default)]
    pub(crate) exclude: BTreeSet<String>,
    #[serde(default)]
    pub(crate) bytecode: bool,
    pub(crate) env: Option<VariableName>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Library {
    pub(crate) name: Name,
    #[serde(default)]
    pub(crate) optional: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Helper {
    #[serde(deserialize_with = "alternatives")]
    pub(crate) path: Vec<String>,
    pub(crate) tool: Option<Name>,
    pub(crate) optional: bool,
    #[serde(deserialize_with = "alternatives")]
    pub(crate) link_in: Vec<String>,
    pub(crate) env: Option<VariableName>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Smoke {
    /// The programs that it is for; all of the recipe's if empty.
    #[serde(default)]
    pub(crate) only: Vec<Name>,
    #[serde(default)]
    pub(crate) files: BTreeMap<Name, String>,
    #[serde(default)]
    pub(crate) env: BTreeMap<VariableName, String>,
    #[serde(deserialize_with = "alternatives")]
    pub(crate) run: Vec<String>,
    pub(crate) output: String,
}

fn alternatives<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string, or a list of strings")]
    enum Written {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::One(path) => vec![path],
        Written::Many(paths) if paths.is_empty() => {
            return Err(de::Error::custom("the list is empty"));
        }
        Written::Many(paths) => paths,
    })
}

fn items<'de, D: Deserializer<'de>, T: Value>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let entries = Vec::<Entry<T>>::deserialize(deserializer)?.into_iter();
    entries
        .map(|entry| entry.0.ok_or_else(|| de::Error::custom("`false` has no meaning in a recipe")))
        .collect()
}

impl Value for Data {
    const EXPECTED: &str = "a path, or a table with `path`";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self { path: vec![text.into()], ..Self::default() })
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        Self::deserialize(MapAccessDeserializer::new(table))
    }
}

impl Value for Library {
    const EXPECTED: &str = "a soname, or a table with `name`";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self { name: text.parse().map_err(E::custom)?, optional: false })
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        Self::deserialize(MapAccessDeserializer::new(table))
    }
}

impl Value for Helper {
    const EXPECTED: &str = "a path, or a table with `path` or `tool`";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self { path: vec![text.into()], ..Self::default() })
    }

    fn from_table<'de, A: MapAccess<'de>>(table: A) -> Result<Self, A::Error> {
        let helper = Self::deserialize(MapAccessDeserializer::new(table))?;
        if helper.path.is_empty() == helper.tool.is_none() {
            return Err(de::Error::custom("a helper has either `path` or `tool`"));
        }
        Ok(helper)
    }
}
