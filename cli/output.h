// How the commands show things.
#pragma once

#include <chrono>
#include <iostream>
#include <nlohmann/json_fwd.hpp>

#include "ramet/cli/plain_text.h"
#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

namespace ramet::cli {

enum class Format { kText, kJson };

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

// A line of progress, on the standard error.
void say(const std::string& line);

void print(const Json& value);
std::string on_one_line(const Json& value);

// Cells may hold anyone's text.
void print_table(std::vector<Row> rows);

// What a command has made: its id, or all of it in JSON.
void print_new(api::VmInfo::Reader vm, Format format);
void print_new(api::SnapshotInfo::Reader snapshot, Format format);
void print_new(api::RepositoryInfo::Reader repository, Format format);

std::string format_time(int64_t unix_nanos);
std::string format_pause(uint64_t nanos);
std::string format_age(std::chrono::nanoseconds age);  // In one unit, such as "90 s" or "3 h".
std::string short_commit(capnp::Text::Reader id);

// "repository", and in full "repository ID:write".
std::string_view kind_of(api::Scope::Reader scope);
std::string format_scope(api::Scope::Reader scope);

// For whoever has just been given its secret.
std::string describe_new(api::TokenInfo::Reader token);

}  // namespace ramet::cli
