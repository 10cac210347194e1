//! How this machine reaches conda-forge, for commands that get neither its variables nor its home.

use std::env;
use std::ffi::OsString;

const VARIABLES: &str = "CONDA_CHANNEL_ALIAS MAMBA_CHANNEL_ALIAS SSL_CERT_FILE SSL_CERT_DIR \
    ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY all_proxy http_proxy https_proxy no_proxy";
const FILES: [(&str, &str); 3] =
    [("CONDARC", ".condarc"), ("MAMBARC", ".mambarc"), ("NETRC", ".netrc")];

pub(crate) fn for_conda() -> Vec<(&'static str, OsString)> {
    let variables = VARIABLES.split(' ').filter_map(|name| Some((name, env::var_os(name)?)));
    let files = FILES.into_iter().filter_map(|(name, default)| {
        let own = env::home_dir().map(|home| home.join(default)).filter(|file| file.exists());
        Some((name, env::var_os(name).or(own.map(Into::into))?))
    });
    variables.chain(files).collect()
}
