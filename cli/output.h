#pragma once

#include <iostream>
#include <nlohmann/json_fwd.hpp>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

// How the commands show things.
namespace ramet::cli {

enum class Format { kText, kJson };

using Json = nlohmann::ordered_json;

// A line of progress, on the standard error.
void say(const std::string& line);

void print(const Json& value);
void print_on_one_line(const Json& value);

// What a command has made: its id, or all of it in JSON.
void print_new(api::VmInfo::Reader vm, Format format);
void print_new(api::SnapshotInfo::Reader snapshot, Format format);

std::string format_time(int64_t unix_nanos);
std::string format_pause(uint64_t nanos);

Json text_or_null(capnp::Text::Reader text);
Json to_json(capnp::List<api::Label>::Reader labels);
Json to_json(api::VmInfo::Reader vm);
Json to_json(api::SnapshotInfo::Reader snapshot);
Json to_json(api::CommandInfo::Reader command);

}  // namespace ramet::cli
