package rpc

import (
	"context"
	"errors"
	"strings"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"buf.build/go/protovalidate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

func unaryErrors(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	response, err := handler(ctx, req)
	return response, withDetails(err)
}

func streamErrors(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return withDetails(handler(service, stream))
}

// withDetails converts a handler's error or a validation failure to a fault, which has a reason. gRPC's own status
// errors are returned unchanged.
func withDetails(err error) error {
	if err == nil {
		return nil
	}
	_, ours := errors.AsType[*fault.Error](err)
	plain, isStatus := status.FromError(err)
	if ours || !isStatus {
		return fault.From(err)
	}
	for _, detail := range plain.Details() {
		if violations, ok := detail.(*validate.Violations); ok {
			return badFields(violations).Err(fault.InvalidRequest)
		}
	}
	return err
}

func badFields(violations *validate.Violations) fault.Fields {
	var fields fault.Fields
	for _, violation := range violations.GetViolations() {
		path := protovalidate.FieldPathString(violation.GetField())
		problem := violation.GetMessage()
		// A oneof's name appears in no request, so the message that holds it is named instead.
		if choices, ok := oneofChoices[path]; ok {
			path = path[:strings.LastIndex(path, ".")]
			problem = "needs one of: " + choices
		}
		fields.Add(path, "%s", problem)
	}
	return fields
}
