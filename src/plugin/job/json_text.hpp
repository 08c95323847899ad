// JSON that is put together as text. The library's own objects and arrays allocate in their destructors,
// which would end a job that is out of memory.
#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"

namespace pindown::job {

class JsonText {
 public:
  using Fields = std::vector<std::pair<const char*, JsonText>>;

  // A number, a text, a truth value or null.
  template <typename Scalar>
  JsonText(const Scalar& value) : text_(Json(value).dump(-1, ' ', true, Json::error_handler_t::replace)) {}

  static JsonText array(const std::vector<JsonText>& elements) {
    std::string text;
    for (const JsonText& element : elements) text += (text.empty() ? "" : ", ") + element.text_;
    return {'[', text, ']'};
  }
  static JsonText object(const Fields& fields, const char* separator = ", ") {
    std::string text;
    for (const auto& [name, value] : fields)
      text += (text.empty() ? "" : separator) + JsonText(name).text_ + ": " + value.text_;
    return {'{', text, '}'};
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  JsonText(char opening, const std::string& text, char closing) : text_(opening + text + closing) {}

  std::string text_;
};

}  // namespace pindown::job
