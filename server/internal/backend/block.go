package backend

import "google.golang.org/protobuf/proto"

// Block returns the member of a site's or spec's `backend` oneof that is set, and its name, which is the
// name of its Driver. Validation has made sure that there is one.
func Block(holder proto.Message) (string, proto.Message) {
	message := holder.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("backend"))
	return string(field.Name()), message.Get(field).Message().Interface()
}
