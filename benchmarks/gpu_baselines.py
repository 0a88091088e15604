"""The plain ways that benchmarks/gpu.py is measured against, on transformers' models under torch's own settings."""

from contextlib import contextmanager

import torch
import transformers
from torch import nn

from speechrepro.models.voices.stand_in import letter_ids, random_vits


@contextmanager
def torch_defaults():
    """But for cuDNN's attention, which would slow a baseline down on each new length."""
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = False


def recipe_step(network, source, clock):
    """The authors' step for one seed: 32 examples, encoded in float32 in padded batches of four."""
    config, device = network.config, source.device
    weights = nn.Parameter(torch.zeros(config.num_hidden_layers + 1, device=device))
    project, head = nn.Linear(config.hidden_size, 256).to(device), nn.Linear(256, 2).to(device)
    parameters = [weights, *project.parameters(), *head.parameters()]
    adam, examples = torch.optim.Adam(parameters, 1e-4), source.encoder.prepare(source.fetch(range(32)))

    def step():
        for start in range(0, 32, 4):
            four = examples[start : start + 4]
            padded = nn.utils.rnn.pad_sequence([torch.as_tensor(each) for each in four], batch_first=True)
            states = network(padded.to(device), output_hidden_states=True).hidden_states
            mixed = (torch.stack(states) * weights.softmax(0)[:, None, None, None]).sum(0)
            hidden = nn.functional.dropout(project(mixed).tanh(), 0.1)
            means = [own[: source.encoder.frames(each)].mean(0) for own, each in zip(hidden, four, strict=True)]
            nn.functional.cross_entropy(head(torch.stack(means)), torch.zeros(4, device=device).long()).backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        adam.step()

    with torch_defaults():
        if device.type == "cuda":
            step()  # so its shapes are all planned, as they would not be in a real run
        return clock(step) * source.lengths.mean() / source.lengths[:32].mean()


def speaking_speed(texts, device, clock):
    """VITS on a sentence at a time, in seconds of speech a second."""
    model, seconds = random_vits().to(device), []

    @torch.no_grad()
    def speak(some):
        seconds.clear()
        for text in some:
            wave = model(torch.tensor([letter_ids(text)], device=device)).waveform[0].cpu()
            seconds.append(len(wave) / model.config.sampling_rate)

    with torch_defaults():
        speak(texts[:4])
        taken = clock(lambda: speak(texts[4:]))
    return sum(seconds) / taken


def decoding(recordings, tokens, device, clock):
    """Seconds for each window, with transformers' large-v3 in float16, greedily, and without Whisper's rules."""
    sizes = {"layers": 32, "attention_heads": 20, "ffn_dim": 5120}
    config = transformers.WhisperConfig(
        d_model=1280,
        num_mel_bins=128,
        vocab_size=51866,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    with device:
        model = transformers.WhisperForConditionalGeneration(config).half().eval()
    mels = torch.rand(recordings, 128, 3000, device=device).half()

    @torch.no_grad()
    def decode(count):
        heard, cache = model.model.encoder(mels), None
        last = torch.zeros(recordings, 3, dtype=torch.long, device=device)
        for _ in range(count):
            output = model(encoder_outputs=heard, decoder_input_ids=last, past_key_values=cache, use_cache=True)
            last, cache = output.logits[:, -1:].argmax(2), output.past_key_values

    decode(2)
    return clock(lambda: decode(tokens)) / recordings
