#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using Names = std::vector<std::string>;

namespace {

bool refuses(const std::string& text, const Names& words, const io::CsvOptions& options = {}) {
    return fails_with([&] { (void)io::parse_csv(text, options).numbers({"a", "b"}); }, words);
}

}  // namespace

TEST_CASE("each ordinary way of saving one table gives the same result") {
    for (const char* text : {
             "size,weight,kind\n1.5,20,pear\n-2,0.25,fig\n",
             "size,weight,kind\r\n1.5,20,pear\r\n-2,0.25,fig",
             "size,weight,kind\r1.5,20,pear\r-2,0.25,fig\r",
             "\uFEFFsize;weight;kind\n1,5;20;pear\n-2;0,25;fig\n",
             "Harvest\nsize | weight | kind\n1.5 | 20 | pear\n-2 | 0.25 | fig\n",
             "size,weight,kind,tags\n\u20091.5,20,pear\u3000,a|b\n-2,0.25,fig,c|d\n",
             "sep=;\nsize;weight;kind\n1.5;20;pear\n-2;0.25;fig\n",
             "size\tweight\tkind\n1,5\t2E+01\tpear\n-2\t0,25\tfig\n",
             "\"size\",\"weight\",\"kind\"\n\"1,5\",\"20\",\"pear\"\n\"-2\",\"0,25\",\"fig\"\n",
             "Harvest, by tree\n\n SIZE , Weight ,Kind\n\n 1.5 , 20, pear \n,,\n-2,.25,fig\n\n\n",
             "Harvest, north field, by tree\n\nsize,weight,kind\n1.5,20,pear\n-2,0.25,fig\n",
             "Harvest 2024;;;\n;;;\nsize;weight;kind;\n1,5;20;pear;\n-2;0,25;fig;\n",
             ",kind,note,weight,size\n0,pear,\"a, \"\"b\"\"\nc\",20,1.5\n1,fig,\xff,0.25,\u22122\n",
         }) {
        for (const Names& hint : {Names{}, Names{"kind"}}) {
            INFO(std::string(text));
            const io::Table table = io::parse_csv(text, {.columns = hint});
            CHECK(equal(table.numbers({"size", "weight"}), tensor({1.5F, 20.F, -2.F, 0.25F}, {2, 2})));
            CHECK(table.classes("kind").names == Names{"fig", "pear"});
            CHECK(equal(table.classes("kind").codes, tensor({1, 0})));
            CHECK(table.is_numeric("size"));
            CHECK_FALSE(table.is_numeric("kind"));
        }
    }
}

TEST_CASE("a bad cell or row is named by its line and column") {
    CHECK(refuses("a,b\n1,2\n\n3,\n", {"line 4", "column 2", "empty"}));
    CHECK(refuses("c,a,b\n\"x\ny\",1,2\nz,n/a,4\n", {"line 4", "column 2", "n/a"}));
    CHECK(refuses("a,b\n1,nan\n", {"line 2", "nan"}));
    CHECK(refuses("a,b\n1,1e39\n", {"line 2", "too large"}));
    CHECK(refuses("a,b\n1,2\n3,4\n5,6,7\n8,9\n", {"line 4", "3 cells"}));
    CHECK(refuses("a,b\n1,2\n3,4\n5\n", {"line 4"}));
    CHECK(refuses("a,b\n1,2\n\"3,4\n5,6\n", {"line 3", "quote"}));
    CHECK(fails_with([] { (void)io::parse_csv("y\n1.5\n\"\"\n2.5\n").numbers({"y"}); }, {"line 3", "empty"}));
    CHECK(refuses("a,c\n1,2\n", {"\"b\"", "\"c\""}));
    CHECK(refuses("a,b,b\n1,2,3\n", {"2 columns"}));
    CHECK(refuses(std::string("\xff\xfe"
                              "a\0,\0b\0",
                              8),
                  {"UTF-8"}));
    CHECK(refuses("\n \n", {"empty"}));
    CHECK(fails_with([] { (void)io::parse_csv("k\nfig\nyew\n").classes("k", {"fig"}); }, {"line 3", "yew"}));
}

TEST_CASE("a real ambiguity is a message, and an option settles it") {
    const std::string thousands = "a,b\n\"1,234\",2\n";
    CHECK(refuses(thousands, {"line 2", "1,234", "decimal_mark"}));
    CHECK(io::parse_csv(thousands, {.decimal_mark = ','}).numbers({"a"}, DType::f64).item() == 1.234);
    CHECK(refuses("a;b\n1.234;2,5\n", {"1.234"}));
    CHECK(refuses("a;b;c\n1.234;2;0,5\n", {"1.234", "thousands"}));
    CHECK(refuses("a;b\n1,5;2\n2.5;2\n", {"line 3", "decimal mark"}));
    CHECK(refuses("a,x;b\np,q;r\n", {"separator"}));
    CHECK(refuses("a;b\n950;2\n1.200;3\n", {"line 3", "1.200"}));
    CHECK(io::parse_csv("a\tb\n6,500\t65,0\n").numbers({"a"}).item() == 6.5);
    CHECK(refuses("Trees, north\n\na,b\nbob,pear\nal,fig\n", {"header"}));
    CHECK(refuses("a,b,\nbob,pear,x\nal,fig,y\ncy,yew,z\n", {"header"}));
    CHECK(refuses("1,2\n3,4\n", {"header"}));
    CHECK(io::parse_csv("1,2\n3,4\n", {.header_line = 0}).numbers({"2"}).to_vector<int>() == std::vector{2, 4});
}

TEST_CASE("written text stays text") {
    CHECK(io::csv_line({"a,b", "say \"x\"", "=1+1", "-2.5", "+"}) == "\"a,b\",\"say \"\"x\"\"\",'=1+1,-2.5,+\n");
}

TEST_CASE("thousands separators are read where there is one way to") {
    const auto read = [](const std::string& text, const io::CsvOptions& options = {}) {
        return io::parse_csv(text, options).numbers({"a"}, DType::f64).to_vector<double>();
    };
    for (const char* text :
         {"a;b\n1,234;x\n-1,234,567.5;y", "a;b\n1.234;x\n-1.234.567,5;y", "a;b\n1 234;x\n-1 234 567,5;y",
          "a,b\n1'234,x\n-1\u202F234\u202F567.5,y", "a|b\n1,234|x\n-12,34,567.5|y"}) {
        INFO(std::string(text));
        CHECK(read(text) == std::vector{1234, -1234567.5});
    }
    CHECK(read("a,b\n\"1,234\",2.5") == std::vector{1234.0});
    CHECK(read("a;b\n1.234;5.678,9") == std::vector{1234.0});
    CHECK(read("a;b\n1.234;2", {.decimal_mark = ','}) == std::vector{1234.0});
    for (const std::string cell :
         {"1,23,4", "1 23", "12 3456", "1234 567", "0 123", "1.2.3", "1,234 567", "1 234e", "--1"})
        CHECK(refuses("a;b\n1;2\n" + cell + ";2", {"line 3", "not a number"}));
    CHECK(read("a\n1e-400\n-1E-9999\n1e-310") == std::vector{0.0, 0.0, 1e-310});
    CHECK(refuses("a,b\n1,1e400", {"1e400"}));
}

TEST_CASE("missing numbers are NaN on request") {
    const std::string text = "a,b,,c\n1,NA,x,\n,n/a,,\nnull,-,,\nNaN,2.5,,word\n";
    CHECK(refuses(text, {"line 3", "missing_as_nan"}));
    const io::Table table = io::parse_csv(text, {.missing_as_nan = true});
    CHECK(table.is_numeric("b"));
    CHECK(table.count_missing("b") == 3);
    CHECK(table.unnamed_columns() == std::vector<std::int64_t>{3});
    CHECK(allclose(table.numbers({"a", "b"}), tensor({1.F, NAN, NAN, NAN, NAN, NAN, NAN, 2.5F}, {4, 2}),
                   {.equal_nan = true}));
    CHECK(fails_with([&] { (void)table.numbers({"c"}); }, {"word"}));
}

TEST_CASE("classes that look alike are one, and doubtful ones are named") {
    const io::Table table = io::parse_csv(
        "n,Espe\u0300ce\n1,caf\u00E9 noir\n2,cafe\u0301\u00A0noir\n3,caf\u00E9  noir\u200B\n4,CAF\u00C9 "
        "noir\n5,NA\n6,Total\n");
    const io::Classes classes = table.classes("esp\u00E8ce");
    CHECK(classes.names == Names{"CAF\u00C9 noir", "NA", "Total", "caf\u00E9 noir"});
    CHECK(equal(classes.codes, tensor({3, 3, 3, 0, 1, 2})));
    CHECK(classes.doubts() == Names{"\"NA\" may stand for a missing value", "\"Total\" may be a row of sums",
                                    "\"CAF\u00C9 noir\" and \"caf\u00E9 noir\" differ only in case"});
    CHECK(io::parse_csv("k\n\u00E9\n").classes("k", {"e", "e\u0301"}).codes.item() == 1);
}

TEST_CASE("dates and times say nothing about the decimal mark") {
    for (const std::string date : {"01.2024", "12.2024", "2024.01", "3.2024", "24.12", "08.30", "1."})
        CHECK_MESSAGE(refuses("when;a;b\n" + date + ";1.214;1\n", {"1.214", "decimal_mark"}), date);
    CHECK(refuses("when\ta\tb\n01.2024\t1.214\t1\n", {"1.214", "decimal_mark"}));
    CHECK(io::parse_csv("when;a;b\n01.2024;1.214;1.000,5\n").numbers({"a"}).item() == 1214);
    CHECK(io::parse_csv("x;a\n0.5;1.250\n").numbers({"a"}).item() == 1.25);
}

TEST_CASE("a header without a cell for the row names, as R writes it, names the other columns") {
    const io::Table words = io::parse_csv("\"a\"\t\"b\"\n\"x\"\t\"red\"\t\"big\"\n\"y\"\t\"blue\"\t\"small\"\n");
    CHECK(words.text("b") == Names{"big", "small"});
    CHECK(words.unnamed_columns() == std::vector<std::int64_t>{1});
    CHECK(equal(io::parse_csv("\"a\"\n\"1\",5\n\"2\",6\n").numbers({"a"}), tensor({5.F, 6.F}, {2, 1})));

    const std::string unquoted = "a\tb\nx\tred\tbig\ny\tblue\tsmall\n";
    CHECK(refuses(unquoted, {"header_line"}));
    CHECK(io::parse_csv(unquoted, {.header_line = 1}).text("a") == Names{"red", "blue"});
    CHECK(io::parse_csv("\"Title\"\n\"a\",\"b\"\n\"1\",\"2\"\n").columns() == Names{"a", "b"});
}

TEST_CASE("with missing_as_nan, a row of only missing values keeps its place") {
    const auto column = [](const char* text) {
        return flatten(io::parse_csv(text, {.missing_as_nan = true}).numbers({"a"}));
    };
    for (const char* text : {"a,b\n1,2\n,\n3,4\n,\n", "a;b\r\n1;2\r\n;\r\n\r\n3;4\r\n", "a\n1\n\n3\n\n",
                             "a\r\n1\r\n\r\n3", "Title,\n,\na,b\n1,2\n\"\",\"\"\n3,4\n"})
        CHECK_MESSAGE(allclose(column(text), tensor({1.F, NAN, 3.F}), {.equal_nan = true}), text);
    CHECK(equal(column("a\n\n1\n\n3\n"), tensor({1.F, 3.F})));
}
