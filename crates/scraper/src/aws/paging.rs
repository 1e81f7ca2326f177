//! Follows page tokens to the end of a list.

use futures::Stream;

use crate::{Error, ErrorKind};

const MAX_REPEATS: u32 = 5;

/// Streams the pages that `fetch` returns for each token, starting with none.
///
/// The SDK's paginators stop quietly at a repeated token, which would pass a part off as the whole.
/// Here only a missing token ends a list, and a page that repeats its own token is asked for again.
pub(crate) fn pages<T, F>(
    object: String,
    fetch: impl Fn(Option<String>) -> F,
) -> impl Stream<Item = Result<T, Error>>
where
    F: Future<Output = Result<(T, Option<String>), Error>>,
{
    pages_from(object, None, fetch)
}

/// As [`pages`], from the token that an earlier page gave.
pub(crate) fn pages_from<T, F>(
    object: String,
    mut token: Option<String>,
    fetch: impl Fn(Option<String>) -> F,
) -> impl Stream<Item = Result<T, Error>>
where
    F: Future<Output = Result<(T, Option<String>), Error>>,
{
    async_stream::try_stream! {
        let mut repeats = 0;
        loop {
            let (page, next) = fetch(token.clone()).await?;
            let next = next.filter(|next| !next.is_empty());
            if next.is_some() && next == token {
                repeats += 1;
                if repeats == MAX_REPEATS {
                    Err(Error::new(ErrorKind::Unavailable, &object, "AWS keeps sending the same page"))?;
                }
                continue;
            }
            yield page;
            token = next;
            repeats = 0;
            if token.is_none() {
                break;
            }
        }
    }
}
