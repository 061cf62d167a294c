package rpc

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// logOptions log one line per call, with the machine's name and never the request. A successful call is logged at debug
// level, since every change already has an audit line.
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
				return logging.LevelDebug
			}
			return logging.DefaultServerCodeToLevel(code)
		}),
	}
}

func callFields(ctx context.Context, call interceptors.CallMeta) logging.Fields {
	var fields logging.Fields
	if req, ok := call.ReqOrNil.(interface{ GetRef() *lathev1.Ref }); ok {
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

// short truncates a request's field for the log, since the request has not been validated yet.
func short(text string) string { return text[:min(len(text), 255)] }

func callLogger(log *slog.Logger) logging.Logger {
	return logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		log.Log(ctx, slog.Level(level), message, fields...)
	})
}

// audit logs a line for each call that needs write access, even a refused one, whatever the log level.
func audit(log *slog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		response, err := handler(ctx, req)
		if call, guarded := access.CallOf(info.FullMethod, req); guarded && call.Changes {
			who := callerOf(ctx)
			outcome := "OK"
			if err != nil {
				outcome = fault.Word(fault.From(err).Reason)
			}
			site := call.Site
			if call.Inline {
				site = "(inline)"
			}
			line := slog.NewRecord(time.Now(), slog.LevelInfo, "audit", 0)
			line.Add("client", short(who.name), "peer", who.address, "call", strings.TrimPrefix(info.FullMethod, "/lathe.v1."), "site", short(site),
				"scope", short(call.Scope), "tenant", short(call.Tenant), "owner", short(call.Owner), "name", short(call.Name), "outcome", outcome)
			if power, ok := req.(*lathev1.PowerMachineRequest); ok {
				line.Add("action", strings.TrimPrefix(power.GetAction().String(), "POWER_ACTION_"), "force", power.GetForce(), "request_id", short(power.GetRequestId()))
			}
			if adopt, ok := req.(*lathev1.AdoptMachineRequest); ok {
				line.Add("provider_id", short(adopt.GetProviderId()), "validate_only", adopt.GetValidateOnly())
			}
			_ = log.Handler().Handle(ctx, line) // There is nowhere to report a log's failure.
		}
		return response, err
	}
}
