//! Paragraphs of `Name: value` lines, as in a release, a package index or a `.sources` file.

#[derive(Clone, Copy)]
pub(super) struct Stanza<'a>(&'a str);

impl<'a> Stanza<'a> {
    pub fn all(text: &'a str) -> Vec<Self> {
        let mut stanzas = Vec::new();
        let (mut start, mut end) = (0, 0);
        for line in text.split_inclusive('\n') {
            if line.trim().is_empty() {
                stanzas.push(Self(&text[start..end]));
                start = end + line.len();
            }
            end += line.len();
        }
        stanzas.push(Self(&text[start..]));
        stanzas.retain(|stanza| !stanza.0.is_empty());
        stanzas
    }

    /// A field's first line.
    pub fn field(self, name: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| value_of(name, line))
    }

    /// The indented lines that follow a field's first.
    pub fn further_lines(self, name: &str) -> impl Iterator<Item = &'a str> {
        let lines = self.0.lines();
        let from_field = lines.skip_while(move |line| value_of(name, line).is_none());
        let following = from_field.skip(1);
        following.take_while(|line| line.starts_with([' ', '\t']))
    }
}

fn value_of<'a>(name: &str, line: &'a str) -> Option<&'a str> {
    let (key, value) = line.split_once(':')?;
    key.eq_ignore_ascii_case(name).then(|| value.trim())
}
