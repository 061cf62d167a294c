package rpc

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// logOptions log one line per call, with the machine's name and never the request.
func logOptions() []logging.Option {
	return []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.SystemTag[0], logging.ComponentFieldKey, logging.MethodTypeFieldKey),
		logging.WithDurationField(logging.DurationToDurationField),
		logging.WithFieldsFromContextAndCallMeta(callFields),
		logging.WithErrorFields(func(err error) logging.Fields {
			if cause, ok := errors.AsType[*fault.Error](err); ok {
				return logging.Fields{"reason", fault.Word(cause.Reason)}
			}
			return nil
		}),
		logging.WithLevels(func(code codes.Code) logging.Level {
			if code == codes.OK || code == codes.NotFound || code == codes.Canceled {
				return logging.LevelInfo
			}
			return logging.DefaultServerCodeToLevel(code)
		}),
	}
}

func callFields(ctx context.Context, call interceptors.CallMeta) logging.Fields {
	var fields logging.Fields
	if req, ok := call.ReqOrNil.(interface{ GetRef() *lathev1.Ref }); ok {
		// These have not been validated yet, hence the bound.
		short := func(text string) string { return text[:min(len(text), 63)] }
		noun := "machine"
		if call.Service == lathev1.ClusterService_ServiceDesc.ServiceName {
			noun = "cluster"
		}
		fields = append(fields, "site", short(req.GetRef().GetSite()), noun, short(req.GetRef().GetName()))
	}
	if span := trace.SpanContextFromContext(ctx); span.IsSampled() {
		fields = append(fields, "trace_id", span.TraceID().String())
	}
	return fields
}

// callLogger keeps reads and probes that went well for the debug level.
func callLogger(log *slog.Logger) logging.Logger {
	return logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		if level == logging.LevelInfo && !changes(fields) {
			level = logging.LevelDebug
		}
		log.Log(ctx, slog.Level(level), message, fields...)
	})
}

func changes(fields logging.Fields) bool {
	for all := fields.Iterator(); all.Next(); {
		if key, value := all.At(); key == logging.MethodFieldKey {
			method, _ := value.(string)
			return !slices.Contains([]string{"Get", "List", "Watch", "Check", "Validate"}, method) && !strings.HasPrefix(method, "ServerReflection")
		}
	}
	return true
}
