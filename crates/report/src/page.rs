//! Fills the template. It escapes all but the style sheet, the script and the chart, which are ours.

use std::io;

use askama::Template;
use athena_agent_insights::CostKey;
use athena_agent_model::{Change, Time};
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::{Report, chart, findings, text};

const STYLE: &str = include_str!("../templates/report.css");
pub const SCRIPT: &str = include_str!("../templates/report.js");
/// Further findings and changes are folded away.
const UNFOLDED: usize = 8;
const MAX_AFFECTED: usize = 6;

#[derive(Template)]
#[template(path = "report.html", whitespace = "minimize")]
struct Page<'a> {
    head: Head<'a>,
    body: Body<'a>,
}

/// A file's start, up to its `<body>` tag.
#[derive(Template)]
#[template(path = "head.html", whitespace = "minimize")]
pub struct Head<'a> {
    /// `None` for an overview of several.
    pub connection: Option<&'a str>,
    pub made_at: Time,
    pub scripts: &'a [&'a str],
}

#[derive(Template)]
#[template(path = "body.html", whitespace = "minimize")]
struct Body<'a> {
    report: &'a Report,
    /// The chart for a wide screen and for a narrow one, as its text must not shrink with it.
    charts: Option<(String, String)>,
}

impl Report {
    /// Writes the whole page.
    pub fn write_html(&self, out: &mut impl io::Write) -> io::Result<()> {
        let page = Page {
            head: Head {
                connection: Some(&self.connection),
                made_at: self.made_at,
                scripts: &[SCRIPT],
            },
            body: self.body(),
        };
        page.write_into(out)
    }

    /// Writes the page without its head and its script.
    pub(crate) fn write_body(&self, out: &mut impl io::Write) -> io::Result<()> {
        self.body().write_into(out)
    }

    fn body(&self) -> Body<'_> {
        let days = &self.spending.days;
        Body {
            report: self,
            charts: chart::spend_by_day(days, 1080, 250).zip(chart::spend_by_day(days, 340, 220)),
        }
    }
}

impl Head<'_> {
    /// Allows our own style sheet and scripts, and nothing else: no request, frame or form.
    fn content_security_policy(&self) -> String {
        let hash = |source: &str| {
            format!(
                "'sha256-{}'",
                BASE64_STANDARD.encode(Sha256::digest(source))
            )
        };
        format!(
            "default-src 'none'; style-src {}; script-src {}; base-uri 'none'; form-action 'none'",
            hash(STYLE),
            self.scripts.iter().map(|script| hash(script)).join(" "),
        )
    }
}

impl Body<'_> {
    fn changes_with_effects(&self) -> u64 {
        let has_effects = |change: &&Change| !change.affects.is_empty();
        self.report.changes.iter().filter(has_effects).count() as u64
    }
}
