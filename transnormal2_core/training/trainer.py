"""The training loop: first the predictor, then the GRM on the best predictor, frozen."""

import contextlib
import dataclasses
import datetime
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, InitProcessGroupKwargs, broadcast_object_list
from torch import Tensor, nn

from ..dataset import provenance
from ..errors import UserError
from ..model_store import devices, resolver
from ..model_store.options import ModelOptions
from ..networks.base import Network
from ..networks.lite import LiteNetwork
from ..predictors import loading
from ..runtime import settings
from ..runtime.files import check_output_directory, remove_partial_files, write_text
from ..runtime.locking import lock_directory
from . import network_factory
from .augment import Batch
from .batches import BatchLoader
from .config import CONFIG_FILE_NAME, TrainConfig
from .data import TrainingData
from .objective import Objective
from .optimizer import MuonAdamW
from .replay import STARTING_MODEL_DIRECTORY_NAME, blend_weights
from .run_log import RunLog
from .state import HistoryEntry, StageName, TrainingState
from .validation import ValidationResult, validate_predictor

logger = logging.getLogger(__name__)

_RESUME_IGNORED_KEYS = ("loaders", "save_every", "gradient_checkpointing", "cache", "compile", "export")
# NCCL's default of 10 minutes would end the other processes while the first one downloads the base model.
_PROCESS_GROUP_TIMEOUT = datetime.timedelta(hours=12)


@dataclasses.dataclass(frozen=True)
class _Stage:
    name: StageName
    model_name: str  # The model that the stage starts from.
    steps: range  # Counted through both stages.
    learning_rate: float
    sizes: tuple[int, ...]

    @property
    def trains_grm(self) -> bool:
        return self.name == "grm"


def get_learning_rate_factor(step: int, progress: float, config: TrainConfig) -> float:
    """Return a linear warm-up by `step`, and a linear fall as `progress` covers the last `decay` of 0 to 1."""
    return min(1, (step + 1) / max(config.warmup, 1), (1 - progress) / max(config.decay, 1e-9))


def _select_dtype(config: TrainConfig, device: torch.device, is_lite: bool) -> torch.dtype:
    is_bf16_faster = devices.prefers_bf16(device) or (is_lite and device.type == "cpu" and devices.cpu_has_bf16())
    uses_bf16 = config.precision == "bf16" or (config.precision == "auto" and is_bf16_faster)
    return torch.bfloat16 if uses_bf16 else torch.float32


def _create_accelerator(device: torch.device) -> Accelerator:
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # Accelerate uses the current device.
    handlers = [
        DistributedDataParallelKwargs(broadcast_buffers=False),  # Buffers hold frozen weights only.
        InitProcessGroupKwargs(timeout=_PROCESS_GROUP_TIMEOUT),
    ]
    # The trainer applies autocast itself.
    return Accelerator(cpu=device.type == "cpu", mixed_precision="no", kwargs_handlers=handlers)


def _select_parameters(network: Network, stage: _Stage) -> dict[str, nn.Parameter]:
    """Freeze the parameters that `stage` does not train, and return the others by name."""
    for name, parameter in network.named_parameters():
        parameter.requires_grad &= name.startswith("grm.") == stage.trains_grm
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


class Trainer:
    """One training run in `output_directory`, which holds the best weights so far at every moment."""

    state: TrainingState
    _run_log: RunLog  # In the main process only.

    def __init__(
        self,
        dataset_paths: Sequence[Path],
        output_directory: Path,
        options: ModelOptions,
        config: TrainConfig,
        overwrite: bool = False,
    ) -> None:
        check_output_directory(output_directory, CONFIG_FILE_NAME, "a training run")
        self.output_directory = output_directory
        self.options = options
        self.config = config
        self.overwrite = overwrite
        self.data = TrainingData.from_paths(dataset_paths, config)
        model = resolver.resolve_model(options.model)
        if config.replay_batch_size and model.is_base:
            raise UserError(f"'replay_batch_size' needs a trained --model, but {options.model} is a base model.")
        self.is_lite = model.is_lite
        device = devices.select_device(options.device)
        self.dtype = _select_dtype(config, device, self.is_lite)
        self.accelerator = _create_accelerator(device)
        self.is_main_process = self.accelerator.is_main_process
        self._loader = BatchLoader(self.data, config, self.accelerator.device)
        self._data_seconds = 0.0
        self._step_seconds = 0.0

    def run(self) -> list[HistoryEntry]:
        """Train, or resume the stored run. Return the result of each validation."""
        run_settings = self._collect_run_settings()
        with lock_directory(self.output_directory) if self.is_main_process else contextlib.nullcontext():
            if self.overwrite:
                self.state = TrainingState(run_settings)
            else:
                self.state = TrainingState.load_or_create(self.output_directory, run_settings)
            self.accelerator.wait_for_everyone()
            with self._open_output() if self.is_main_process else contextlib.nullcontext():
                for stage in self._plan_stages():
                    if self.state.step < stage.steps.stop:
                        self._run_stage(stage)
            self.accelerator.end_training()
        return self.state.history

    def _collect_run_settings(self) -> dict[str, object]:
        """Return everything that determines the result, which a resumed run must share with the stored one."""
        values = dataclasses.asdict(self.config)
        return {
            **{name: value for name, value in values.items() if name not in _RESUME_IGNORED_KEYS},
            "model": network_factory.resolve_model_path(self.options.model),
            "data": self.data.compute_fingerprints(),
            "processes": self.accelerator.num_processes,
        }

    def _plan_stages(self) -> tuple[_Stage, _Stage]:
        config = self.config
        grm_model_name = str(self.output_directory) if config.steps else self.options.model
        grm_steps = range(config.steps, config.steps + config.grm_steps)
        return (
            _Stage("predictor", self.options.model, range(config.steps), config.learning_rate, config.sizes),
            _Stage("grm", grm_model_name, grm_steps, config.grm_learning_rate, config.grm_sizes),
        )

    @contextlib.contextmanager
    def _open_output(self) -> Iterator[None]:
        directory = self.output_directory
        write_text(directory / CONFIG_FILE_NAME, settings.format_toml(self.config))
        if self.state.step == 0:  # This marks the weights that follow as those of a run that can resume.
            self.state.save(directory, {}, None)
        remove_partial_files(directory)
        logger.info(
            "Training on %s in %s, %d process(es): %d samples, %d to validate, from step %d.",
            devices.describe_device(self.accelerator.device),
            "bf16" if self.dtype == torch.bfloat16 else "fp32",
            self.accelerator.num_processes,
            sum(map(len, self.data.train)),
            len(self.data.validation),
            self.state.step,
        )
        self._run_log = RunLog(directory, self.state.step, self.config.steps + self.config.grm_steps)
        with contextlib.closing(self._run_log):
            yield
        if self._step_seconds:
            percentage = 100 * self._data_seconds / self._step_seconds
            logger.info("Loading and augmenting data took %.1f %% of the steps' time.", percentage)

    def _build_network(self, model_name: str) -> Network:
        torch.manual_seed(self.config.seed)
        with self.accelerator.main_process_first():
            return network_factory.build_network(
                model_name,
                self.options.base_model,
                self.config,
                self.accelerator.device,
                self.dtype,
                provenance.create_records(self.data.train),
            )

    def _run_stage(self, stage: _Stage) -> None:
        config = self.config
        is_resuming = self.state.step > stage.steps.start
        # The release that began the run may have bundled other weights and shapes under the same name.
        network = self._build_network(str(self.output_directory) if self.is_lite and is_resuming else stage.model_name)
        if config.gradient_checkpointing and not stage.trains_grm:
            network.enable_gradient_checkpointing()
        parameters = _select_parameters(network, stage)
        optimizer = MuonAdamW(parameters, stage.learning_rate, config)
        if is_resuming:
            self.state.restore(parameters, optimizer)
        else:
            self._validate_network(network, stage)
        reference = (
            self._load_reference(network, is_resuming) if config.replay_batch_size and not stage.trains_grm else None
        )
        # The first validation and checkpoint are of the model as it was given. A later stage keeps the best one's size.
        if stage.steps.start == 0 and config.working_size and isinstance(network, LiteNetwork):
            network.config["working_size"] = config.working_size
        is_compiled = config.compile and not stage.trains_grm
        objective = Objective(network, config.losses, stage.trains_grm, is_compiled, reference)
        self._run_steps(stage, objective, parameters, optimizer, reference)
        self.accelerator.wait_for_everyone()
        del network, reference, objective, parameters, optimizer
        self.accelerator.free_memory()

    def _load_reference(self, network: Network, is_resuming: bool) -> Network:
        """Return a frozen copy of the starting model. Unless the run is resuming, that is `network`."""
        directory = self.output_directory / STARTING_MODEL_DIRECTORY_NAME
        if self.is_main_process and not is_resuming:
            network.save_checkpoint(directory)
        self.accelerator.wait_for_everyone()
        reference = self._build_network(str(directory))
        assert isinstance(reference, LiteNetwork)
        if self.config.working_size:
            reference.config["working_size"] = self.config.working_size
        return reference.merge_lora()

    def _get_progress(self, stage: _Stage) -> float:
        """Return the completed fraction of the stage's steps or, if that is larger, of `max_minutes`."""
        progress = (self.state.step - stage.steps.start) / len(stage.steps)
        if stage.trains_grm or not self.config.max_minutes:
            return progress
        return max(progress, broadcast_object_list([self.state.seconds])[0] / (60 * self.config.max_minutes))

    def _get_batch_indices(self, stage: _Stage) -> range:
        """Return the indices of the stage's remaining batches that belong to this process."""
        process_count = self.accelerator.num_processes
        batches_per_step = self.config.accumulate * process_count
        first_index = self.state.step * batches_per_step + self.accelerator.process_index
        return range(first_index, stage.steps.stop * batches_per_step, process_count)

    def _run_steps(
        self,
        stage: _Stage,
        objective: Objective,
        parameters: dict[str, nn.Parameter],
        optimizer: MuonAdamW,
        reference: Network | None,
    ) -> None:
        config = self.config
        state = self.state
        network = objective.network
        distributed_objective = self.accelerator.prepare(objective)
        has_replay = reference is not None
        batches = self._loader.iter_batches(self._get_batch_indices(stage), stage.sizes, network, has_replay)
        progress = self._get_progress(stage)
        while progress < 1:
            start_time = time.perf_counter()
            factor = get_learning_rate_factor(state.step - stage.steps.start, progress, config)
            losses = self._run_step(distributed_objective, optimizer, batches, factor)
            elapsed_seconds = time.perf_counter() - start_time
            self._step_seconds += elapsed_seconds
            state.seconds += elapsed_seconds
            state.step += 1
            progress = self._get_progress(stage)
            is_validation_due = (state.step - stage.steps.start) % config.validate_every == 0 or progress >= 1
            if is_validation_due:
                with blend_weights(network, reference, config.replay_blend) if reference else contextlib.nullcontext():
                    self._validate_network(network, stage)
            if self.is_main_process:
                self._run_log.record_step(state.step, losses, stage.learning_rate * factor)
            if progress >= 1:
                state.step = stage.steps.stop  # `max_minutes` can end the stage early.
            if self.is_main_process:
                if is_validation_due or state.step % config.save_every == 0:
                    state.save(self.output_directory, parameters, optimizer)
                self._run_log.show_progress(state.step, sum(losses.values()), state.history[-1])
        batches.close()

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(self.accelerator.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def _accumulate_gradients(self, objective: nn.Module, batches: Iterator[Batch]) -> dict[str, Tensor]:
        """Backpropagate `config.accumulate` batches, and return the mean of each weighted loss."""
        batch_count = self.config.accumulate
        means: dict[str, Tensor] = {}
        for index in range(batch_count):
            start_time = time.perf_counter()
            batch = next(batches)
            self._data_seconds += time.perf_counter() - start_time
            with self.accelerator.no_sync(objective) if index + 1 < batch_count else contextlib.nullcontext():
                with self._create_autocast():
                    losses = objective(batch)
                self.accelerator.backward(sum(losses.values()) / batch_count)
            for name, value in losses.items():
                means[name] = means.get(name, 0) + value.detach() / batch_count
        return means

    def _run_step(
        self, objective: nn.Module, optimizer: MuonAdamW, batches: Iterator[Batch], learning_rate_factor: float
    ) -> dict[str, float]:
        objective.train()
        losses = self._accumulate_gradients(objective, batches)
        # Gradients are synchronised by now, so either every process raises or none does.
        if not math.isfinite(nn.utils.clip_grad_norm_(objective.parameters(), self.config.clip)):
            raise UserError(
                f"The loss or its gradient is NaN at step {self.state.step + 1}. {self.output_directory} keeps the "
                "last good checkpoint. Continue from it with --model, another --out and a lower 'learning_rate'."
            )
        values = torch.stack(list(losses.values())).tolist()
        with self._create_autocast():
            optimizer.apply_step(learning_rate_factor)
        return dict(zip(losses, values, strict=True))

    def _validate_network(self, network: Network, stage: _Stage) -> None:
        """Validate in the main process. If that fails, raise in every process, so that none waits forever."""
        error_message = None
        if self.is_main_process:
            try:
                self._record_validation(network, stage)
            except UserError as error:
                error_message = (
                    f"Validation failed at step {self.state.step}: {error} "
                    f"{self.output_directory} keeps the last good checkpoint."
                )
        if error_message := broadcast_object_list([error_message])[0]:
            raise UserError(error_message)

    def _score_network(self, network: Network, uses_grm: bool) -> ValidationResult:
        predictor = loading.wrap_network(
            network.eval(), ModelOptions(grm=uses_grm, process_res=self.options.process_res)
        )
        with torch.compiler.set_stance("force_eager"):  # Each image size would be compiled anew.
            return validate_predictor(predictor, self.data.validation, self.config.losses.glass_weight)

    def _record_validation(self, network: Network, stage: _Stage) -> None:
        """Score `network`, add the result to the history, and save the weights if they are the stage's best."""
        uses_grm = stage.trains_grm or not self.config.grm_steps  # A GRM that is yet to train would distort the score.
        result = self._score_network(network, uses_grm)
        if not self.state.history:
            self.state.starting_errors = (result if uses_grm else self._score_network(network, True)).image_errors
        if self.state.add_validation(stage.name, result)["best"]:
            network.save_checkpoint(self.output_directory)
        self._run_log.record_validation(self.state.history, result)
