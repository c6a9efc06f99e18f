//! apt's lists of sources, in both of their styles.

use std::path::Path;

use super::stanza::Stanza;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AptSource {
    pub uri: String,
    pub suite: String,
    /// The path of the keys that sign it, if it names one.
    pub keyring: Option<String>,
}

impl AptSource {
    /// The enabled sources in a file. Its name gives its style, and apt ignores one with any other name.
    pub fn all_in(file: &Path, text: &str) -> Vec<Self> {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => text.lines().filter_map(Self::of_line).collect(),
            Some("sources") => {
                let stanzas = Stanza::all(text).into_iter();
                stanzas.flat_map(Self::of_stanza).collect()
            }
            _ => Vec::new(),
        }
    }

    /// `deb [OPTIONS] URI SUITE ...`
    fn of_line(line: &str) -> Option<Self> {
        let rest = line.trim().strip_prefix("deb")?;
        let rest = rest.trim_start_matches("-src").trim_start();
        let (options, rest) = match rest.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => ("", rest),
        };
        let mut options = options.split_whitespace();
        let keyring = options.find_map(|option| option.strip_prefix("signed-by="));
        let mut words = rest.split_whitespace();
        Some(Self {
            uri: words.next()?.to_owned(),
            suite: words.next()?.to_owned(),
            keyring: keyring.map(str::to_owned),
        })
    }

    fn of_stanza(stanza: Stanza<'_>) -> Vec<Self> {
        let field = |name| stanza.field(name).unwrap_or_default();
        if field("Enabled").eq_ignore_ascii_case("no") {
            return Vec::new();
        }
        let mut sources = Vec::new();
        for uri in field("URIs").split_whitespace() {
            sources.extend(field("Suites").split_whitespace().map(|suite| Self {
                uri: uri.to_owned(),
                suite: suite.to_owned(),
                keyring: stanza.field("Signed-By").map(str::to_owned),
            }));
        }
        sources
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_styles_give_the_same_sources() {
        let lines = "# deb http://old.test/ one main\r\n\
            deb [ arch=amd64 signed-by=/keys.pgp ] http://a.test/d one main\r\n\
            deb [signed-by=/keys.pgp] http://a.test/d two main\r\ndeb http://b.test/ three main";
        let stanzas = "Types: deb\r\n# http://old.test/\r\nuris: http://a.test/d\r\nSuites: one  two\r\n\
            Signed-By: /keys.pgp\r\n \r\nEnabled: No\nURIs: http://old.test/\nSuites: one\n\n\n\
            URIs: http://b.test/\nSuites: three";
        let sources = AptSource::all_in("a.list".as_ref(), lines);
        assert_eq!(AptSource::all_in("a.sources".as_ref(), stanzas), sources);
        let keyrings: Vec<_> = sources.iter().map(|it| it.keyring.as_deref()).collect();
        assert_eq!(keyrings, [Some("/keys.pgp"), Some("/keys.pgp"), None]);
        assert_eq!(AptSource::all_in("a.list.bak".as_ref(), lines), []);
    }
}
