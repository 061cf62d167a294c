package undecodable

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// webhookServer gives each admission webhook the placeholder of an old object that cannot be decoded. Otherwise the
// webhook would refuse the very update that corrects the object. The new object must still decode.
type webhookServer struct {
	webhook.Server
	scheme *runtime.Scheme
}

func (s webhookServer) Register(path string, handler http.Handler) {
	if hook, isAdmission := handler.(*admission.Webhook); isAdmission {
		hook.Handler = s.replaceOldObject(hook.Handler)
	}
	s.Server.Register(path, handler)
}

func (s webhookServer) replaceOldObject(next admission.Handler) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		if len(request.OldObject.Raw) == 0 {
			return next.Handle(ctx, request)
		}
		old, err := replaceIfUndecodable(s.scheme, request.OldObject.Raw)
		if err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		request.OldObject.Raw = old
		return next.Handle(ctx, request)
	}
}
