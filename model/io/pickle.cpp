#include "model/io/pickle.h"

#include <cstring>
#include <map>

#include "base/bytes.h"
#include "base/files.h"

namespace rwkvtrain {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr size_t kMaxGlobalBytes = 256;

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  ShortBinUnicode = 0x8c,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

class Machine {
 public:
  Machine(std::string_view bytes, const std::string& file_name, const Pickle::GlobalFilter& allowed,
          std::deque<PickleValue>& values)
      : rest_(bytes), file_name_(file_name), allowed_(allowed), values_(values) {}

  const PickleValue* run() {
    if (std::ssize(rest_) > kMaxPickleBytes) refuse_past_limit(kMaxPickleBytes, "bytes");
    for (int64_t done = 0; done < kMaxPickleOperations; ++done) {
      const auto opcode = take_number<Opcode>();
      if (opcode == Opcode::Stop) return pop();
      if (!push_constant(opcode) && !change_container(opcode)) execute(opcode);
    }
    refuse_past_limit(kMaxPickleOperations, "operations");
  }

 private:
  using Items = std::vector<const PickleValue*>;

  bool push_constant(Opcode opcode) {
    switch (opcode) {
      case Opcode::None:
        return push({});
      case Opcode::BinFloat:
        take(sizeof(double));
        return push({});
      case Opcode::BinBytes:
        take(take_number<uint32_t>());
        return push({});
      case Opcode::ShortBinBytes:
        take(take_number<uint8_t>());
        return push({});
      case Opcode::NewTrue:
      case Opcode::NewFalse:
        return push({Kind::Integer, opcode == Opcode::NewTrue ? 1 : 0});
      case Opcode::BinInt:
        return push({Kind::Integer, take_number<int32_t>()});
      case Opcode::BinInt1:
        return push({Kind::Integer, take_number<uint8_t>()});
      case Opcode::BinInt2:
        return push({Kind::Integer, take_number<uint16_t>()});
      case Opcode::Long1:
        return push(long_integer(take(take_number<uint8_t>())));
      case Opcode::BinString:
      case Opcode::BinUnicode:
        return push({Kind::String, 0, std::string(take(take_number<uint32_t>()))});
      case Opcode::ShortBinString:
      case Opcode::ShortBinUnicode:
        return push({Kind::String, 0, std::string(take(take_number<uint8_t>()))});
      default:
        return false;
    }
  }

  bool change_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::EmptyDict:
        return push({Kind::Dict});
      case Opcode::EmptyList:
      case Opcode::EmptyTuple:
        return push({Kind::Sequence});
      case Opcode::Tuple:
        return push({.kind = Kind::Sequence, .items = pop_to_mark()});
      case Opcode::Tuple1:
        return push({.kind = Kind::Sequence, .items = pop_items(1)});
      case Opcode::Tuple2:
        return push({.kind = Kind::Sequence, .items = pop_items(2)});
      case Opcode::Tuple3:
        return push({.kind = Kind::Sequence, .items = pop_items(3)});
      case Opcode::Append:
        return extend(Kind::Sequence, pop_items(1));
      case Opcode::Appends:
        return extend(Kind::Sequence, pop_to_mark());
      case Opcode::SetItem:
        return extend(Kind::Dict, pop_items(2));
      case Opcode::SetItems:
        return extend(Kind::Dict, pop_to_mark());
      default:
        return false;
    }
  }

  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::Proto:
        take(1);
        return;
      case Opcode::Frame:
        take(sizeof(uint64_t));
        return;
      case Opcode::Mark:
        if (std::ssize(marks_) == kMaxPickleNesting) refuse_past_limit(kMaxPickleNesting, "levels");
        return marks_.push_back(stack_.size());
      case Opcode::BinPut:
        return remember(take_number<uint8_t>());
      case Opcode::LongBinPut:
        return remember(take_number<uint32_t>());
      case Opcode::Memoize:
        return remember(memo_.size());
      case Opcode::BinGet:
        return recall(take_number<uint8_t>());
      case Opcode::LongBinGet:
        return recall(take_number<uint32_t>());
      case Opcode::Global: {
        const std::string_view module = take_line();
        return push_global(module, take_line());
      }
      case Opcode::StackGlobal: {
        const Items names = pop_items(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case Opcode::Reduce:
        return record_call(pop_items(2));
      case Opcode::BinPersId:
        push({.kind = Kind::PersistentId, .items = pop_items(1)});
        return;
      case Opcode::Build:  // sets attributes, such as a state dict's _metadata, that we do not need
        pop();
        return;
      default:
        refuse_damaged(formatted("has the unsupported operation {}", static_cast<int>(opcode)));
    }
  }

  static PickleValue long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return {};
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;  // extends the sign
    std::memcpy(&value, bytes.data(), bytes.size());
    return {Kind::Integer, value};
  }

  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxGlobalBytes) refuse_damaged("has an overlong name");
    const std::string full_name = std::string(module).append(".").append(name);
    if (full_name != kOrderedDict && !allowed_(full_name)) {
      throw InputError(
          "{} asks for the Python object {}, and loading never runs code; save only the weights, "
          "with torch.save(model.state_dict(), path)",
          file_name_, printable(full_name));
    }
    push({Kind::Global, 0, full_name});
  }

  void record_call(const Items& call) {
    if (call[0]->kind != Kind::Global || call[1]->kind != Kind::Sequence) {
      refuse_damaged("has a malformed call");
    }
    const bool empty_dict = call[0]->text == kOrderedDict && call[1]->items.empty();
    push(empty_dict ? PickleValue{Kind::Dict} : PickleValue{.kind = Kind::Call, .items = call});
  }

  bool extend(Kind kind, const Items& items) {
    PickleValue* container = top();
    if (container->kind != kind || (kind == Kind::Dict && items.size() % 2 != 0)) {
      refuse_damaged("has a malformed list or dictionary");
    }
    container->items.insert(container->items.end(), items.begin(), items.end());
    return true;
  }

  void remember(size_t slot) { memo_[slot] = top(); }

  void recall(size_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) refuse_damaged("refers to a value that it never stored");
    stack_.push_back(found->second);
  }

  bool push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return true;
  }

  size_t values_above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue* top() const {
    if (values_above_mark() == 0) refuse_damaged("uses a value that it never made");
    return stack_.back();
  }

  const PickleValue* pop() {
    const PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  Items pop_items(size_t count) {
    Items items(count);
    for (size_t i = count; i-- > 0;) items[i] = pop();
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) refuse_damaged("closes a container that it never opened");
    Items items = pop_items(values_above_mark());
    marks_.pop_back();
    return items;
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) refuse_damaged("is cut off");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <class T>
  T take_number() {
    return load<T>(take(sizeof(T)).data());
  }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  [[noreturn]] void refuse_damaged(const std::string& cause) const {
    throw InputError(
        "{} is damaged: its pickle {}; save it again with torch.save, or download it again",
        file_name_, cause);
  }

  [[noreturn]] void refuse_past_limit(int64_t limit, const char* unit) const {
    throw InputError(
        "{} has a pickle of more than {} {}, which is the limit; save only the model's "
        "state_dict()",
        file_name_, with_commas(limit), unit);
  }

  std::string_view rest_;
  const std::string& file_name_;
  const Pickle::GlobalFilter& allowed_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes, const std::string& file_name, const GlobalFilter& allowed)
    : root_(Machine(bytes, file_name, allowed, values_).run()) {}

}  // namespace rwkvtrain
