//! A report as HTML. Its raw HTML, its images and any link that is not to the web stay the text that they were.

use minijinja::HtmlEscape;
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd, html};

pub fn to_html(text: &str) -> String {
    let mut events = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).into_offset_iter();
    let safe = std::iter::from_fn(|| {
        let (event, range) = events.next()?;
        Some(match event {
            Event::Start(Tag::Link { dest_url, .. }) if is_web(&dest_url) => {
                let url = HtmlEscape(&dest_url);
                Event::InlineHtml(format!(r#"<a href="{url}" title="{url}" rel="noreferrer noopener">"#).into())
            }
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => {
                let mut depth = 1;
                events.find(|(event, _)| {
                    depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
                    depth == 0
                });
                Event::Text(text.get(range).unwrap_or_default().into())
            }
            Event::Html(raw) | Event::InlineHtml(raw) => Event::Text(raw),
            Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            // Alignment is written as inline style, which the console's policy forbids.
            Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
            Event::Start(Tag::Heading { level, .. }) => {
                Event::Start(Tag::Heading { level: demoted(level), id: None, classes: Vec::new(), attrs: Vec::new() })
            }
            Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(demoted(level))),
            other => other,
        })
    });
    let mut page = String::new();
    html::push_html(&mut page, safe);
    page
}

fn is_web(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

/// The first two levels are the page's own.
fn demoted(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_load_or_run_stays_text() {
        for text in ["![a *b*](pic.png)", "[a](javascript:go)", "[a](decide?action=approve)", "[a](//host/b)"] {
            assert_eq!(to_html(text), format!("<p>{text}</p>\n"));
        }
        assert_eq!(to_html("a <b>c</b>"), "<p>a &lt;b&gt;c&lt;/b&gt;</p>\n");
        assert_eq!(to_html("<div>a</div>"), "<pre><code>&lt;div&gt;a&lt;/div&gt;</code></pre>\n");
    }

    #[test]
    fn no_mixture_of_marks_makes_a_foreign_element() {
        let parts =
            ["![", "[", "](", ")", "]", "<", ">", "img", "http://a", "\"", "\n", "\n\n", "`", "*", ": ", "|", "a"];
        let allowed = ["p", "a", "em", "strong", "code", "pre", "ul", "li", "blockquote", "hr", "br"];
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..5_000 {
            let text: String = (0..14).map(|_| parts[random.usize(..parts.len())]).collect();
            for tag in to_html(&text).split('<').skip(1) {
                let name = tag.trim_start_matches('/').split([' ', '>']).next().unwrap();
                assert!(allowed.contains(&name), "{text:?} gave {tag}");
                assert!(!tag.starts_with("a ") || tag.starts_with("a href=\"http:"), "{text:?} gave {tag}");
            }
        }
    }
}
