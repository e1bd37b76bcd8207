import pytest
import torch

from cos_cli.training.cuda_graphs import EAGER_STEP_COUNT, GraphedStep


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_graph_replay_matches_eager_steps_at_two_input_sizes():
    def run_steps(use_graph):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(3, 4, 3).cuda()
        optimizer = torch.optim.AdamW(layer.parameters(), capturable=True)

        def run_step(batches):
            loss = layer(batches[0]["images"]).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        step = GraphedStep(run_step) if use_graph else run_step
        sizes = [8, 16] * (EAGER_STEP_COUNT + 3)
        return torch.stack([step([{"images": torch.rand(2, 3, size, size).cuda()}]) for size in sizes])

    torch.testing.assert_close(run_steps(use_graph=True), run_steps(use_graph=False))
