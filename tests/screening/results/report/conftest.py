import shutil

import pytest

from screening.results.report.page import write_report

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        # Name resolution is disabled, so the browser makes no network requests.
        browser = playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        yield browser
        browser.close()


class ReportPage:
    """A report in the browser. `problems` collects its errors and its requests for other files."""

    def __init__(self, page, path, fragment):
        self.page, self.problems = page, []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        own = (path.as_uri(), "blob:")
        page.on("request", lambda request: request.url.startswith(own) or self.problems.append(request.url))
        page.goto(path.as_uri() + fragment)
        page.wait_for_selector("body[data-loaded]")

    def read_summary(self):
        headings, texts = (self.page.locator(f"#summary {tag}").all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(headings, texts, strict=True))

    def read_column(self, heading="Formula"):
        index = self.page.locator("#finds th").all_inner_texts().index(heading)
        return self.page.locator(f"#finds td:nth-child({index + 1})").all_inner_texts()

    def open_panel(self, index=0):
        self.page.locator("#finds td:first-child a").nth(index).click()
        self.wait_for_panel()

    def wait_for_panel(self):
        self.page.wait_for_selector("#panel[open][aria-busy=false]")

    def download_file(self, button, directory):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        path = directory / download.value.suggested_filename
        download.value.save_as(path)
        return path


@pytest.fixture
def open_page(browser):
    """Open a report's file. It must raise no error and request no other file."""
    reports = []

    def open_file(path, fragment="", *, is_phone=False, **options):
        reports.append(ReportPage(browser.new_page(**(PHONE if is_phone else {}), **options), path, fragment))
        return reports[-1]

    yield open_file
    for report in reports:
        report.page.close()
    assert not [problem for report in reports for problem in report.problems]


@pytest.fixture
def open_report(open_page, store, tmp_path):
    """Write and open the report of the store's campaign."""

    def open_campaign(*arguments, **options):
        write_report(store, tmp_path / "report.html", directory=tmp_path)
        return open_page(tmp_path / "report.html", *arguments, **options)

    return open_campaign
