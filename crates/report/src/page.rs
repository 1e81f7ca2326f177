//! Fills the template. It escapes all but the style sheet, the script and the chart, which are ours.

use std::io;

use askama::Template;
use athena_agent_insights::CostKey;
use athena_agent_model::Change;
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::{Report, chart, findings, text};

pub const STYLE: &str = include_str!("../templates/report.css");
pub const SCRIPT: &str = include_str!("../templates/report.js");
/// Further findings and changes are folded away.
const UNFOLDED: usize = 8;
const MAX_AFFECTED: usize = 6;

#[derive(Template)]
#[template(path = "report.html", whitespace = "minimize")]
struct Page<'a> {
    report: &'a Report,
    body: Body<'a>,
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
            report: self,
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

/// Allows our own style sheet and these scripts, and nothing else: no request, frame or form.
pub fn content_security_policy(scripts: &[&str]) -> String {
    let hash = |source: &str| {
        format!(
            "'sha256-{}'",
            BASE64_STANDARD.encode(Sha256::digest(source))
        )
    };
    format!(
        "default-src 'none'; style-src {}; script-src {}; base-uri 'none'; form-action 'none'",
        hash(STYLE),
        scripts.iter().map(|script| hash(script)).join(" "),
    )
}

impl Page<'_> {
    fn content_security_policy() -> String {
        content_security_policy(&[SCRIPT])
    }
}

impl Body<'_> {
    fn changes_with_effects(&self) -> u64 {
        let has_effects = |change: &&Change| !change.affects.is_empty();
        self.report.changes.iter().filter(has_effects).count() as u64
    }
}
