"""Finds people's names with Presidio and a spaCy model that is already on this machine."""

from verdictbus_interceptors.policies._pii_formats import Spans

# spaCy's memory grows with the text, and it refuses a million characters.
_WINDOW = 20_000
_OVERLAP = 200


class Names:
    def __init__(self, model: str) -> None:
        try:
            import spacy
            from presidio_analyzer.nlp_engine import SpacyNlpEngine
            from presidio_analyzer.predefined_recognizers import SpacyRecognizer
        except ModuleNotFoundError as missing:
            problem = f"names needs {missing.name}: install verdictbus with the extra [presidio]"
            raise ModuleNotFoundError(problem, name=missing.name) from None
        # Loaded here because Presidio would download a model that it does not find.
        try:
            pipeline = spacy.load(model)
        except OSError:
            raise ValueError(f"names.model: {model!r} is no spaCy package or folder here") from None
        if not {"PERSON", "PER"} & set(pipeline.pipe_labels.get("ner", ())):
            raise ValueError(f"names.model: {model!r} does not label people")
        self._language = pipeline.lang
        self._engine = SpacyNlpEngine([{"lang_code": self._language, "model_name": model}])
        self._engine.nlp = {self._language: pipeline}
        # This recognizer alone: Presidio's one for e-mail fetches the public suffix list.
        self._recognizer = SpacyRecognizer(supported_language=self._language)

    def __call__(self, text: str) -> Spans:
        for offset in range(0, len(text), _WINDOW):
            window = text[offset : offset + _WINDOW + _OVERLAP]
            parsed = self._engine.process_text(window, self._language)
            for name in self._recognizer.analyze(window, ["PERSON"], parsed):
                yield offset + name.start, offset + name.end
