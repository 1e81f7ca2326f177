// With `?page=N` in the address, shows that connection's page in place of the overview.
"use strict";
{
  const copyOf = (id) => document.importNode(document.getElementById(id).content, true);
  const page = `page-${new URLSearchParams(location.search).get("page")}`;
  if (/^page-\d+$/.test(page) && document.getElementById(page)) {
    document.getElementById("view").replaceChildren(copyOf(page));
    document.querySelector("nav").prepend(copyOf("back"));
    document.body.append(copyOf("page-script"));
  }
}
