//! What an install script would make, as far as its text spells that out. It is never run.

use std::path::PathBuf;

use crate::layout::ClosurePath;

fn words(script: &str) -> Vec<&str> {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(str::split_whitespace).filter(|word| *word != "\\");
    words.map(|word| word.trim_matches(['"', '\'', ';'])).collect()
}

fn path(word: &str) -> Option<PathBuf> {
    let path = word.parse::<ClosurePath>().ok().filter(|_| !word.contains(['$', '`', '*']))?;
    Some(path.as_path().to_owned())
}

/// Each link and target that it gives as `--install LINK NAME TARGET` or `--slave …`.
pub(super) fn alternatives(script: &str) -> Vec<(PathBuf, PathBuf)> {
    let words = words(script);
    let calls = words.windows(4).filter(|call| matches!(call[0], "--install" | "--slave"));
    calls.filter_map(|call| Some((path(call[1])?, path(call[3])?))).collect()
}

/// Each file that it makes from another with `ucf`, `cp` or `ln`, and that other.
pub(super) fn copies(script: &str) -> Vec<(PathBuf, PathBuf)> {
    let mut words = words(script);
    words.retain(|word| !word.starts_with('-'));
    let calls = words.windows(3).filter(|call| matches!(call[0], "cp" | "ln" | "ucf"));
    calls.filter_map(|call| Some((path(call[2])?, path(call[1])?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_read_as_text() {
        let script = "update-alternatives --quiet --install /bin/a a \\\n \"/usr/bin/b\" 10 \\\n\
            --slave /usr/bin/c c /bin/b\n# --install /d d /e\nupdate-alternatives --install /bin/$i $i /f 1\n\
            ucf --three-way /bin/b /etc/d; cp -a $from /etc/e";
        let pair = |link: &str| (PathBuf::from(link), PathBuf::from("/usr/bin/b"));
        assert_eq!(alternatives(script), [pair("/usr/bin/a"), pair("/usr/bin/c")]);
        assert_eq!(copies(script), [pair("/etc/d")]);
    }
}
