//! Builds terminal text. Everything that passes through here loses its control characters.

use anstyle::Style;
use textwrap::core::display_width;

pub const WIDTH: usize = 80;
/// Stands for a space that must not become a line break.
const GLUE: char = '\u{a0}';

/// The one set of styles. None carries meaning that the words do not.
pub mod style {
    use anstyle::{AnsiColor, Style};

    pub const PLAIN: Style = Style::new();
    pub const STRONG: Style = Style::new().bold();
    pub const FAINT: Style = Style::new().dimmed();
    pub const GOOD: Style = AnsiColor::Green.on_default().bold();
    pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
    pub const BAD: Style = AnsiColor::Red.on_default().bold();
    pub const ACCENT: Style = AnsiColor::Cyan.on_default();
}

#[derive(Debug, Default)]
pub struct Page(String);

/// Text from an input, made safe to show: no escape codes, and nothing that reorders a line.
pub fn printable(text: &str) -> String {
    let is_steering = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_steering(c) { ' ' } else { c }).collect()
}

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// A bar `share` of `width` long, in eighths of a cell.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * width as f64 * 8.0).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

impl Page {
    /// One line, unwrapped.
    pub fn line(&mut self, spans: &[(Style, &str)]) {
        let line: String = spans.iter().map(|&(style, text)| paint(style, text)).collect();
        self.0.push_str(line.trim_end());
        self.0.push('\n');
    }

    pub fn plain(&mut self, text: &str) {
        self.line(&[(style::PLAIN, text)]);
    }

    /// An empty line, unless the page is empty or ends in one.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn paragraph(&mut self, text: &str) {
        self.item((style::PLAIN, ""), 0, (style::PLAIN, text));
    }

    /// Wrapped text after a label. A command in backticks stays on one line, so that it can be copied.
    pub fn item(&mut self, (label_style, label): (Style, &str), indent: usize, (text_style, text): (Style, &str)) {
        let glue = |(at, span): (usize, &str)| {
            if at % 2 == 1 { span.replace(' ', &GLUE.to_string()) } else { span.to_owned() }
        };
        let glued = printable(text).split('`').enumerate().map(glue).collect::<Vec<_>>().join("`");
        let rest = " ".repeat(indent);
        for (number, line) in wrap(&glued, WIDTH, label, &rest).iter().enumerate() {
            let lead = if number == 0 { (label_style, label) } else { (style::PLAIN, &*rest) };
            self.line(&[lead, (text_style, &line.replace(GLUE, " "))]);
        }
    }

    /// A shell's command after a label. Its lines end in backslashes, so that it can still be copied.
    pub fn command(&mut self, label: (Style, &str), indent: usize, command: &str) {
        let (command, rest) = (printable(command), " ".repeat(indent));
        let width = if display_width(label.1) + display_width(&command) <= WIDTH { WIDTH } else { WIDTH - 2 };
        let lines = wrap(&command, width, label.1, &rest);
        for (number, line) in lines.iter().enumerate() {
            let lead = if number == 0 { label } else { (style::PLAIN, &*rest) };
            self.line(&[lead, (style::PLAIN, line), (style::PLAIN, if number + 1 < lines.len() { " \\" } else { "" })]);
        }
    }

    /// A title with a word at the right edge.
    pub fn banner(&mut self, title: &str, (word_style, word): (Style, &str)) {
        let title = printable(title);
        let lines = textwrap::wrap(&title, WIDTH - word.len() - 2);
        let padding = " ".repeat(WIDTH.saturating_sub(display_width(&lines[0]) + word.len()));
        self.line(&[(style::STRONG, &lines[0]), (style::PLAIN, &padding), (word_style, word)]);
        lines[1..].iter().for_each(|line| self.line(&[(style::STRONG, line)]));
    }

    pub fn finish(self) -> String {
        self.0.trim_end().to_owned() + "\n"
    }
}

/// Breaks text at its spaces alone, leaving room for `label` on the first line and `indent` on the others.
fn wrap(text: &str, width: usize, label: &str, indent: &str) -> Vec<String> {
    let first = " ".repeat(display_width(label));
    let options = textwrap::Options::new(width).initial_indent(&first).subsequent_indent(indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).iter().map(|line| line.trim_start().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_commands_whole_and_drops_escape_codes() {
        let mut page = Page::default();
        let text = format!("{} run `sudo setpci -s 01:00.0` \x1b[2J", "word ".repeat(13).trim());
        page.item((style::PLAIN, "fix: "), 2, (style::PLAIN, &text));
        assert_eq!(page.finish().lines().nth(1), Some("  `sudo setpci -s 01:00.0`  [2J"));
    }

    #[test]
    fn a_long_command_fits_and_is_still_one_command() {
        let (mut page, command) = (Page::default(), format!("env {}job", "NAME=value ".repeat(12)));
        page.command((style::PLAIN, ""), 2, &command);
        let text = page.finish();
        assert!(text.lines().count() == 2 && text.lines().all(|line| line.len() <= WIDTH), "{text}");
        assert_eq!(shlex::split(&text.replace("\\\n", "")), shlex::split(&command));
    }
}
