package backend

import "google.golang.org/protobuf/proto"

// Block returns the member of a site's or spec's `backend` oneof that is set, and its name, which is the
// name of its Driver. The name is empty if none is.
func Block(holder proto.Message) (string, proto.Message) {
	message := holder.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("backend"))
	if field == nil {
		return "", nil
	}
	return string(field.Name()), message.Get(field).Message().Interface()
}
