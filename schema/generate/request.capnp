@0xd4e8a7b31c95f026;
# Names the compiler's output for `capnp convert`, wherever Cap'n Proto is installed.

using Request = import "/capnp/schema.capnp".CodeGeneratorRequest;
