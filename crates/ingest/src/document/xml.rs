//! Finds where an XML document ends, and balances the tags of one with parts missing.

use busbw_model::Source;
use roxmltree::Node;

use super::{Step, Text};
use crate::{
    hardware, job, limits,
    reader::{Found, XmlFormat},
};

/// A well-formed document, whatever state it was pasted in.
pub struct Xml<'a> {
    pub root: Node<'a, 'a>,
    text: &'a Text,
}

impl Xml<'_> {
    /// The input line on which a node starts.
    pub fn source(&self, node: Node<'_, '_>) -> Source {
        /// More than a quote can hold; it bounds the work on a document that is all one line.
        const WINDOW: usize = 1000;
        let start = node.range().start;
        let rest = self.text.content.get(start..node.range().end).unwrap_or_default();
        let quote: String = rest.chars().take_while(|&c| c != '\n').take(WINDOW).collect();
        self.text.source(start, &quote)
    }
}

pub struct Scanner {
    format: &'static XmlFormat,
    open_elements: Vec<String>,
    /// A tag or comment that has not ended yet.
    partial: String,
    just_opened: bool,
    cut_short: bool,
}

impl Scanner {
    pub fn starting_at(text: &str) -> Option<Self> {
        let mut formats = hardware::XML_FORMATS.iter().chain(job::XML_FORMATS);
        let first_element = text.split('<').skip(1).find(|tag| !tag.starts_with(['?', '!']))?;
        let format = formats.find(|format| format.root == element_name(first_element))?;
        Some(Self { format, open_elements: Vec::new(), partial: String::new(), just_opened: false, cut_short: false })
    }

    pub fn scan(&mut self, line: &str, content: &mut String) -> Step {
        let continues_tag = self.partial.starts_with("<!--") || !self.partial.is_empty() && line.contains(['"', '>']);
        // An element's text may stand on a line of its own, but only right after its opening tag.
        let is_text = std::mem::take(&mut self.just_opened) && self.partial.is_empty();
        if !continues_tag && !is_text && !line.starts_with('<') {
            return Step::Foreign;
        }
        let mut rest = line;
        while !rest.is_empty() {
            if self.partial.is_empty() {
                let (text, markup) = rest.split_at(rest.find('<').unwrap_or(rest.len()));
                content.push_str(text);
                rest = markup;
            } else if rest.starts_with('<') && !self.partial.starts_with("<!--") {
                self.partial.clear();
                self.cut_short = true;
            }
            let (piece, after) = rest.split_at(rest.find('>').map_or(rest.len(), |end| end + 1));
            self.partial.push_str(piece);
            rest = after;
            if self.tag_has_ended() && self.take_tag(content) {
                return Step::Complete;
            }
            if self.open_elements.len() > limits::NESTING {
                return Step::TooDeep;
            }
        }
        if self.partial.is_empty() {
            content.push('\n')
        } else {
            self.partial.push(' ')
        }
        Step::More
    }

    fn tag_has_ended(&self) -> bool {
        self.partial.ends_with(if self.partial.starts_with("<!--") { "-->" } else { ">" })
    }

    /// Copies a whole tag into the document, and tells whether it ended the root.
    fn take_tag(&mut self, content: &mut String) -> bool {
        let tag = std::mem::take(&mut self.partial);
        self.just_opened = false;
        if let Some(closing) = tag.strip_prefix("</") {
            match self.open_elements.iter().rposition(|open| open == element_name(closing)) {
                Some(depth) => {
                    self.cut_short |= depth + 1 < self.open_elements.len();
                    self.close_to(depth, content);
                }
                None => self.cut_short = true,
            }
        } else if tag.starts_with("<?") || tag.starts_with("<!") {
            return false;
        } else {
            content.push_str(&tag);
            if !tag.ends_with("/>") {
                self.open_elements.push(element_name(&tag[1..]).to_owned());
                self.just_opened = true;
            }
        }
        self.open_elements.is_empty()
    }

    fn close_to(&mut self, depth: usize, content: &mut String) {
        for name in self.open_elements.drain(depth..).rev() {
            content.extend(["</", &name, ">"]);
        }
    }

    pub fn finish(mut self, mut text: Text) -> Option<Found> {
        let cut_short = self.cut_short || !self.open_elements.is_empty();
        self.close_to(0, &mut text.content);
        let document = match roxmltree::Document::parse(&text.content) {
            Ok(document) => document,
            Err(error) => return Some(text.unusable(&format!("is not valid XML ({error}); give the file unedited"))),
        };
        let mut found = (self.format.read)(&Xml { root: document.root_element(), text: &text })?;
        if cut_short {
            text.note_cut(&mut found);
        }
        Some(found)
    }
}

fn element_name(tag: &str) -> &str {
    tag.split([' ', '\t', '>', '/']).next().unwrap_or_default()
}
