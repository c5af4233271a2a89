#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <spool/random.hpp>

namespace {

/// Seeds each test case, so that none depends on those before it.
struct Seeder : doctest::IReporter {
    explicit Seeder(const doctest::ContextOptions& /*options*/) {}

    void test_case_start(const doctest::TestCaseData& /*test*/) override { spool::manual_seed(0); }
    void test_case_reenter(const doctest::TestCaseData& test) override { test_case_start(test); }

    void report_query(const doctest::QueryData& /*query*/) override {}
    void test_run_start() override {}
    void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
    void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
    void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
    void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
    void subcase_end() override {}
    void log_assert(const doctest::AssertData& /*assertion*/) override {}
    void log_message(const doctest::MessageData& /*message*/) override {}
    void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};

}  // namespace

REGISTER_LISTENER("seeder", 1, Seeder);
